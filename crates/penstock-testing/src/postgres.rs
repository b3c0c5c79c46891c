//! A server made from the machine's PostgreSQL programs. It ends with the process that started it, however that ends.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

/// `nobody`. The server refuses to run as root.
const UNPRIVILEGED: u32 = 65534;

pub struct Postgres {
    pub port: u16,
    directory: PathBuf,
    /// Stops the server and removes its files once its stdin is closed.
    warden: Child,
    databases: AtomicU32,
}

/// An empty database, owned by the role `penstock`, which is no superuser.
#[derive(Clone)]
pub struct Database {
    pub port: u16,
    pub name: String,
}

fn programs() -> &'static Path {
    static FOUND: OnceLock<PathBuf> = OnceLock::new();
    FOUND.get_or_init(|| {
        crate::places::postgres_programs()
            .expect("this test needs PostgreSQL's server programs; install them, or name their directory in PG_BIN")
    })
}

/// Below the ports that the system gives to connections, one of which could take it while the server is down.
fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let next = || {
        10_000
            + (std::process::id().wrapping_mul(64).wrapping_add(NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16
    };
    std::iter::repeat_with(next).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

impl Postgres {
    /// One for all the tests of a process, each of which takes a database.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Postgres> = OnceLock::new();
        SHARED.get_or_init(|| Self::start(&[]))
    }

    /// `files` go into its data directory. A `postgresql.conf` among them is added to the usual one.
    pub fn start(files: &[(&str, &str)]) -> Self {
        let directory = tempfile::Builder::new().prefix("penstock-postgres-").tempdir().unwrap().keep();
        let script = r#"read _; "$0" stop -s -m immediate -D "$1/data"; rm -rf "$1""#;
        let mut warden = Self::unprivileged("sh", &directory);
        warden.arg("-c").arg(script).arg(programs().join("pg_ctl")).arg(&directory).process_group(0);
        let warden = warden.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let server = Self { port: free_port(), directory, warden, databases: AtomicU32::new(0) };
        run(server.program("initdb").args([
            "-D",
            "data",
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]));
        // No test cuts the machine's power, so the system's cache is as good as its disk.
        let sockets = format!("unix_socket_directories = '{}'", server.directory.display());
        let port = server.port;
        let own = format!("port = {port}\nlisten_addresses = '127.0.0.1'\n{sockets}\nfsync = off\n");
        let given = files.iter().find(|file| file.0 == "postgresql.conf").map_or("", |file| file.1);
        files.iter().for_each(|(name, content)| server.write(&format!("data/{name}"), content));
        server.write("data/postgresql.conf", &format!("{own}max_connections = 400\n{given}"));
        server.resume();
        server.sql("CREATE ROLE penstock LOGIN");
        server
    }

    /// psql, with nothing of this process's environment.
    pub fn psql() -> Command {
        let mut command = Command::new(programs().join("psql"));
        command.env_clear().args(["-XqAtw", "-v", "ON_ERROR_STOP=1"]);
        command
    }

    /// Where its socket is.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// A command that runs as the server's user, in its directory.
    pub fn unprivileged(program: impl AsRef<Path>, directory: &Path) -> Command {
        let mut command = Command::new(program.as_ref());
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(directory, Some(UNPRIVILEGED), Some(UNPRIVILEGED)).unwrap();
            command.uid(UNPRIVILEGED).gid(UNPRIVILEGED);
        }
        command.current_dir(directory).env("LC_ALL", "C");
        command
    }

    fn program(&self, name: &str) -> Command {
        Self::unprivileged(programs().join(name), &self.directory)
    }

    fn write(&self, name: &str, content: &str) {
        let path = self.directory.join(name);
        std::fs::write(&path, content).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(&path, Some(UNPRIVILEGED), Some(UNPRIVILEGED)).unwrap();
        }
    }

    /// Stops it with no checkpoint, as a crash would.
    pub fn crash(&self) {
        run(self.program("pg_ctl").args(["stop", "-m", "immediate", "-D", "data"]));
    }

    /// Throws its data away, and makes it a replica of the server at an address. It must not be running.
    pub fn follow(&self, address: &str, port: u16) {
        let settings = std::fs::read_to_string(self.directory.join("data/postgresql.conf")).unwrap();
        std::fs::remove_dir_all(self.directory.join("data")).unwrap();
        let primary = format!("host={address} port={port} user=postgres");
        run(self.program("pg_basebackup").args(["-D", "data", "-d", &primary, "-R", "-c", "fast", "--no-sync"]));
        self.write("data/postgresql.conf", &settings);
        self.resume();
    }

    pub fn promote(&self) {
        run(self.program("pg_ctl").args(["promote", "-D", "data"]));
    }

    /// Sends `STOP` or `CONT` to the server and all its processes.
    pub fn signal(&self, name: &str) {
        let script = r#"pid=$(head -n 1 data/postmaster.pid); kill -$0 $pid $(pgrep -P $pid)"#;
        _ = Self::unprivileged("sh", &self.directory).args(["-c", script, name]).status();
    }

    pub fn resume(&self) {
        let started = self.program("pg_ctl").args(["start", "-D", "data", "-l", "log"]).output().unwrap();
        assert!(
            started.status.success(),
            "{}",
            std::fs::read_to_string(self.directory.join("log")).unwrap_or_default()
        );
    }

    /// As its superuser.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        psql(&format!("postgres://postgres@127.0.0.1:{}/postgres", self.port), sql)
    }

    pub fn database(&self) -> Database {
        let name = format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.sql(&format!("CREATE DATABASE {name} OWNER penstock"));
        Database { port: self.port, name }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = self.warden.wait();
    }
}

#[track_caller]
fn psql(url: &str, sql: &str) -> String {
    run(Postgres::psql().args(["-d", url, "-c", sql]))
}

impl Database {
    pub fn url(&self) -> String {
        format!("postgres://penstock@127.0.0.1:{}/{}", self.port, self.name)
    }

    /// Gives a line for each row, with `|` between its columns. It finds the engine's tables, and makes none there.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        psql(&format!("{}?options=-csearch_path%3Dpublic,penstock", self.url()), sql)
    }

    /// As SQL, without the commands that only a recent `psql` knows.
    pub fn dump(&self) -> String {
        let dump = run(Command::new(programs().join("pg_dump")).args(["--no-owner", "--inserts", &self.url()]));
        Vec::from_iter(dump.lines().filter(|line| !line.starts_with('\\'))).join("\n")
    }

    #[track_caller]
    pub fn count(&self, rows: &str) -> usize {
        self.sql(&format!("SELECT count(*) FROM {rows}")).parse().unwrap()
    }
}
