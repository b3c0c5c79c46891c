//! Which PostgreSQL server a URL and the `PG*` variables reach, compared with psql.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use penstock_testing::{Postgres, needs};

use crate::support::*;

const WHERE_AM_I: &str = "select concat_ws(' ', current_setting('port'), current_database(), current_user, \
    inet_client_addr(), current_setting('work_mem'), (select ssl from pg_stat_ssl where pid = pg_backend_pid())) as it";

/// What psql and a flow say of their connection, or their errors. `variables` is as in a shell.
pub fn reached(sandbox: &Sandbox, variables: &str, url: &str) -> [Result<String, String>; 2] {
    let ask = format!("- ask: {{ call: sql, with: {{ query: \"{WHERE_AM_I}\" }}, output: {{ as: '.rows[0].it' }} }}");
    sandbox.flow("ask", &ask);
    let (mut psql, mut ours) = (Postgres::psql(), sandbox.command("run ask.yaml"));
    psql.env("HOME", sandbox.home()).current_dir(sandbox.path("")).args(["-d", url, "-c", WHERE_AM_I]);
    ours.args(["--store", url]);
    [psql, ours].map(|mut command| {
        let ran = Ran::of(command.envs(variables.split_whitespace().map(|it| it.split_once('=').unwrap())));
        if ran.code == 0 { Ok(ran.out.trim().trim_matches('"').to_owned()) } else { Err(ran.err) }
    })
}

fn write_private(path: std::path::PathBuf, content: String) {
    std::fs::write(&path, content).unwrap();
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
}

#[needs(postgres)]
#[test]
fn a_url_and_variables_reach_the_server_that_psql_reaches() {
    let rules = "host all locked all scram-sha-256\nhost all all all trust\nlocal all all trust";
    let [a, b] = [(); 2].map(|()| Postgres::start(&[("pg_hba.conf", rules)]));
    for server in [&a, &b] {
        server.sql("CREATE ROLE locked LOGIN SUPERUSER PASSWORD 'p:w@/ +#'; CREATE ROLE \"a@b\" LOGIN SUPERUSER");
        server.sql("CREATE DATABASE shop");
    }
    b.sql("CREATE DATABASE only_b");
    a.sql("CREATE DATABASE standby");
    b.sql("CREATE DATABASE standby");
    a.sql("ALTER DATABASE standby SET default_transaction_read_only = on");
    let (silent, sandbox) = (TcpListener::bind("127.0.0.1:0").unwrap(), Sandbox::new());
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let fill = |text: &str| {
        let ports =
            [("{a}", a.port), ("{b}", b.port), ("{closed}", closed), ("{silent}", silent.local_addr().unwrap().port())];
        let text = ports.iter().fold(text.to_owned(), |text, (name, port)| text.replace(name, &port.to_string()));
        let socket = a.directory().to_str().unwrap();
        text.replace("{socket}", socket).replace("{escaped}", &socket.replace('/', "%2F")).replace("{lo}", "127.0.0.1")
    };
    let services = "# ours\n[other]\nport={a}\n\n[shop]\nhost={lo}\nport={b}\ndbname=shop\nuser=postgres\n";
    write_private(sandbox.home().join(".pg_service.conf"), fill(services));
    write_private(sandbox.home().join(".pgpass"), fill("{lo}:{b}:*:*:wrong\r\n*:{a}:shop:locked:p\\:w@/ +#\r\n"));
    write_private(sandbox.path("passwords"), "*:*:*:*:p\\:w@/ +#".to_owned());
    sandbox.write("public", "*:*:*:*:p\\:w@/ +#");

    for (connects, variables, url) in [
        (true, "", "postgres@{lo}:{a}/shop"),
        (true, "", "postgres@{lo}:{a}"),
        (true, "", "postgres@{lo}:{a}/shop?port={b}"),
        (true, "", "postgres@{lo}:{a}/shop?host={socket}"),
        (true, "", "postgres@{escaped}:{a}/shop?sslmode=verify-full"),
        (true, "", "/shop?user=nobody&host=localhost&port={a}&port={b}&user=postgres"),
        (true, "", "postgres@{lo}:{a}/missing?dbname=shop&options=-c%20work_mem%3D7MB"),
        (true, "", "a%40b@db.test:{b}/shop?hostaddr={lo}&keepalives_count=3&gssencmode=disable&client_encoding=UTF8"),
        (true, "", "locked:p%3Aw%40%2F%20+#@{lo}:{b}/shop"),
        (true, "", "locked@{lo}:{a}/shop"),
        (false, "", "locked@{lo}:{b}/shop"),
        (true, "PGPASSFILE=passwords", "locked@{lo}:{b}/shop"),
        (false, "PGPASSFILE=public", "locked@{lo}:{b}/shop"),
        (false, "PGPASSWORD=wrong", "locked@{lo}:{a}/shop"),
        (true, "PGHOST={lo} PGPORT={b} PGUSER=postgres PGDATABASE=shop PGOPTIONS=-cwork_mem=9MB", ""),
        (true, "PGPORT={b}", "postgres@{lo}/shop"),
        (true, "PGHOST={socket} PGPORT={b} PGDATABASE=missing", "postgres@{lo}:{a}/shop"),
        (true, "PGHOSTADDR={lo}", "postgres@db.test:{a}/shop"),
        (true, "PGPORT={a}", "?service=shop"),
        (true, "PGSERVICE=shop", ":{a}"),
        (false, "PGSERVICE=missing", "postgres@{lo}:{a}/shop"),
        (true, "", "postgres@{lo}:{closed},{lo}:{b},{lo}:{a}/shop"),
        (true, "PGCONNECT_TIMEOUT=2", "postgres@{lo}:{silent},{lo}:{a}/shop"),
        (true, "PGTARGETSESSIONATTRS=read-write", "postgres@{lo}:{a},{lo}:{b}/standby"),
        (true, "", "postgres@{lo}:{closed},{lo}:{b}/shop?host={lo}&port={a}"),
        (false, "", "postgres@{lo}:{a},{lo}:{b}/only_b"),
        (false, "", "postgres@{lo}:{a},{lo}:{b}/shop?host={lo}"),
        (false, "", "postgres@{lo}:{a}/shop?ssl=true"),
        (false, "PGSSLMODE=require", "postgres@{lo}:{a}/shop?sslmode="),
        (false, "", "postgres@{lo}:{a}/shop?channel_binding="),
        (false, "", "postgres@{lo}:{a}/shop?target_session_attrs="),
        (false, "PGREQUIRESSL=1", "postgres@{lo}:{a}/shop"),
        (false, "PGCHANNELBINDING=require", "postgres@{lo}:{a}/shop"),
        (false, "PGGSSENCMODE=require", "postgres@{lo}:{a}/shop"),
        (false, "PGREQUIREPEER=someone", "postgres@{escaped}:{a}/shop"),
    ] {
        let [psql, ours] = reached(&sandbox, &fill(variables), &fill(&format!("postgresql://{url}")));
        assert_eq!(psql.is_ok(), connects, "psql, {variables} {url}: {psql:?}");
        assert_eq!(ours.as_ref().ok(), psql.as_ref().ok(), "{variables} {url}: {ours:?}");
    }
}

#[test]
fn a_parameter_or_variable_that_cannot_be_honoured_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let list =
        |query| sandbox.command(&format!("list --store postgres://me@{}/x?{query}", server.local_addr().unwrap()));
    for query in ["sslcrl=x", "require_auth=md5", "gssencmode=require", "target_session_attrs=standby", "sslpassword=x"]
    {
        let name = query.split_once('=').unwrap().0;
        let ran = Ran::of(&mut list(query));
        assert!(ran.code != 0 && ran.err.contains(&format!("`{name}` is not supported")), "{ran:?}");
    }
    for (name, value) in [("PGSSLCRLDIR", "x"), ("PGREQUIREAUTH", "md5"), ("PGSSLCERTMODE", "require")] {
        let ran = Ran::of(list("").env(name, value));
        assert!(ran.code != 0 && ran.err.contains(&format!("{name} is not supported")), "{ran:?}");
    }
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
}
