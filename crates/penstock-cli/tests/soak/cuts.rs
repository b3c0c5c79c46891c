//! Two hosts, two runners, and a database with a synchronous replica, on a network that loses all packets between some.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::sync::RwLock;
use std::time::Duration;

use penstock_testing::{Database, Postgres, needs};
use rustix::process::Signal;
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::ledger::{Ledger, chance, load_during, until_acknowledged};
use crate::network::{Cut, Machine, add_address, is_in_own_network};
use crate::runner;
use crate::support::*;

const LEDGER: &str = "10.0.0.1";
const DATABASES: [&str; 2] = ["10.0.0.11", "10.0.0.12"];
const SETTINGS: &str = "--allow sql --set persistence.lock_renewal_period=300ms --set persistence.transaction_timeout=1m \
                        --set postgres.timeout=1s --set runners.lease=1s";

/// A runner makes the second call, and the host the others.
const CALL: &str = "{ do: [
          by-host: { if: $step != 1, call: http, with: { method: get, endpoint: '${ . }' } },
          by-runner: { if: $step == 1, metadata: { penstock: { pool: calls } }, call: get, with: { endpoint: '${ . }' } } ] }";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillHost,
    KillRunner,
    CutHostFromDatabase,
    CutRunnerFromHosts,
    /// The primary crashes.
    Failover,
    /// The primary loses its replica, and goes on answering the hosts for a while after that has been promoted.
    FailoverBesideOldPrimary,
}

use Fault::*;

/// A short run has each kind once. A long one has few failovers, which take the longest.
fn fault(number: usize) -> Fault {
    const KINDS: [Fault; 6] =
        [KillHost, KillRunner, CutHostFromDatabase, CutRunnerFromHosts, Failover, FailoverBesideOldPrimary];
    KINDS
        .get(number)
        .copied()
        .unwrap_or_else(|| KINDS[if chance(12) == 0 { 4 + chance(2) } else { chance(4) } as usize])
}

/// Some end within a lease and a timeout, and some outlast them.
async fn a_while() {
    sleep(Duration::from_millis(100 + chance(2400))).await;
}

struct Databases {
    servers: [Postgres; 2],
    primary: usize,
    name: String,
}

impl Databases {
    fn start() -> Self {
        let access = "host all all all trust\nhost replication all all trust\n";
        let servers = DATABASES.map(|address| {
            add_address(address);
            Postgres::start(&[
                ("postgresql.conf", &format!("listen_addresses = '127.0.0.1,{address}'")),
                ("pg_hba.conf", access),
            ])
        });
        let both = Self { name: servers[0].database().name, servers, primary: 0 };
        // A replica's name is `walreceiver`. A backup that is being taken must not stand in for it.
        both.servers[0].sql("ALTER SYSTEM SET synchronous_standby_names = 'walreceiver'");
        both.servers[0].sql("SELECT pg_reload_conf()");
        both.servers[1].crash();
        both.servers[1].follow(DATABASES[0], both.servers[0].port);
        both
    }

    fn url(&self) -> String {
        let [first, second] = [0, 1].map(|at| format!("{}:{}", DATABASES[at], self.servers[at].port));
        format!("postgres://penstock@{first},{second}/{}?target_session_attrs=read-write", self.name)
    }

    fn sql(&self, sql: &str) -> String {
        Database { port: self.servers[self.primary].port, name: self.name.clone() }.sql(sql)
    }

    async fn fail_over(&mut self, has_crashed: bool) {
        let old = self.primary;
        // A connection to one of this namespace's own addresses comes from that address.
        let cut = Cut::new(DATABASES[old], DATABASES[old]);
        if has_crashed {
            block_in_place(|| self.servers[old].crash());
        } else {
            a_while().await;
        }
        self.primary = 1 - old;
        block_in_place(|| self.servers[self.primary].promote());
        if !has_crashed {
            a_while().await;
            block_in_place(|| self.servers[old].crash());
        }
        drop(cut);
        block_in_place(|| self.servers[old].follow(DATABASES[self.primary], self.servers[self.primary].port));
    }
}

async fn soak() {
    let count = std::env::var("FAULTS").map_or(6, |text| text.parse().unwrap());
    add_address(LEDGER);
    let (sandbox, mut databases, machines) = (Sandbox::new(), Databases::start(), [1, 2, 3, 4].map(Machine::new));
    let (ledger, tasks) = Ledger::serve(LEDGER, CALL).await;
    let (store, (host_machines, runner_machines)) = (databases.url(), machines.split_at(2));
    let token = sandbox.run(&format!("token create --role admin --store {store}")).ok().to_owned();
    let boot_host = async |at: usize| {
        let listen =
            format!("--listen {}:7878 --set persistence.time_to_unload={}s", host_machines[at].address, at * 10);
        let command =
            sandbox.command(&format!("serve --json --store {store} {SETTINGS} --set log.level=error {listen}"));
        let mut host = Server::of(&mut host_machines[at].running(&command)).await;
        host.token = Some(token.clone());
        host
    };
    let boot_runner = |at: usize| {
        let urls = [at, 1 - at].map(|it| format!("http://{}:7878", host_machines[it].address));
        let command = runner::command(&sandbox, &urls, &token);
        Process::spawn_logged(&mut runner_machines[at].running(&command), &sandbox.path(&format!("runner-{at}.log")))
    };
    databases.sql("CREATE TABLE booked (n int, step int)");
    let first = boot_host(0).await;
    first.deploy("it", &tasks).await;
    let (hosts, mut runners) = (RwLock::new(vec![first, boot_host(1).await]), [0, 1].map(boot_runner));

    let mut made = BTreeMap::<Fault, usize>::new();
    let faults = async {
        for fault in (0..count).map(fault) {
            sleep(Duration::from_millis(100 + chance(900))).await;
            let (at, way) = (chance(2) as usize, chance(3));
            ledger.note_fault();
            *made.entry(fault).or_default() += 1;
            let cuts = match fault {
                KillHost => {
                    let health = hosts.read().unwrap()[at].request("GET /healthz", "");
                    health.send().await.expect("a host ends only when it is killed");
                    hosts.read().unwrap()[at].process.signal(Signal::KILL);
                    eventually(|| TcpStream::connect((host_machines[at].address.as_str(), 7878)).is_err());
                    let host = boot_host(at).await;
                    hosts.write().unwrap()[at] = host;
                    continue;
                }
                KillRunner => {
                    runners[at] = boot_runner(at);
                    continue;
                }
                Failover | FailoverBesideOldPrimary => {
                    databases.fail_over(fault == Failover).await;
                    continue;
                }
                CutHostFromDatabase => Cut::between(&host_machines[at].address, DATABASES[databases.primary], way),
                CutRunnerFromHosts => host_machines
                    .iter()
                    .flat_map(|host| Cut::between(&runner_machines[at].address, &host.address, way))
                    .collect(),
            };
            a_while().await;
            drop(cuts);
        }
    };
    let started = load_during(&hosts, faults).await;

    println!("{made:?}");
    let hosts = hosts.into_inner().unwrap();
    for host in &hosts {
        until_acknowledged(|| host.request("GET /readyz", "")).await;
    }
    ledger.check(&hosts[0], &started, |sql| databases.sql(sql)).await;
}

#[needs(postgres, network_namespaces)]
#[tokio::test(flavor = "multi_thread")]
async fn cuts_kills_and_failovers_lose_nothing_and_repeat_only_what_was_in_flight() {
    if is_in_own_network("cuts::cuts_kills_and_failovers_lose_nothing_and_repeat_only_what_was_in_flight") {
        soak().await;
    }
}
