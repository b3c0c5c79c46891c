//! Machines as network namespaces, whose packets pass through this process's namespace and can be dropped there.

use std::process::{Command, Stdio};

use crate::support::*;

const INSIDE: &str = "SOAK_HAS_OWN_NETWORK";

/// Runs a test again in a network namespace of its own, unless this is that run. So the machine's network is not touched.
pub fn is_in_own_network(test: &str) -> bool {
    if std::env::var_os(INSIDE).is_some() {
        // The rule for local addresses moves behind those that drop packets.
        shell(
            "ip link set lo up; ip rule add pref 100 lookup local; ip rule del pref 0; echo 1 > /proc/sys/net/ipv4/ip_forward",
        );
        return true;
    }
    let mut again = Command::new("unshare");
    again.arg("--net").arg(std::env::current_exe().unwrap()).args(["--exact", test, "--nocapture"]);
    let ran = Ran::of(again.env(INSIDE, "1").env("NO_PROXY", "*").env("no_proxy", "*"));
    assert!(ran.code == 0 && ran.out.contains("1 passed"), "{}\n{}", ran.out, ran.err);
    print!("{}", ran.out);
    false
}

#[track_caller]
fn shell(script: &str) {
    Ran::of(Command::new("sh").args(["-ec", script])).ok();
}

/// Gives this process's namespace one more address.
pub fn add_address(address: &str) {
    shell(&format!("ip address add {address}/32 dev lo"));
}

pub struct Machine {
    pub address: String,
    /// The namespace lasts as long as this process.
    holder: Process,
}

impl Machine {
    pub fn new(number: usize) -> Self {
        let holder = Process::spawn(Command::new("unshare").args(["--net", "cat"]).stdin(Stdio::piped()));
        let pid = holder.pid().as_raw_nonzero();
        let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
        eventually(|| namespace(&pid.to_string()) != namespace("self"));
        shell(&format!(
            "ip link add name to{number} type veth peer name out netns {pid}
             ip address add 10.0.{number}.1/24 dev to{number}; ip link set to{number} up
             nsenter -n -t {pid} sh -ec 'ip address add 10.0.{number}.2/24 dev out; ip link set out up; ip route add default via 10.0.{number}.1'"
        ));
        Self { address: format!("10.0.{number}.2"), holder }
    }

    /// The same command, with only the variables that it sets, on this machine.
    pub fn running(&self, command: &Command) -> Command {
        let mut inside = Command::new("nsenter");
        inside.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        inside.args(["-n", "-t", &self.holder.pid().as_raw_nonzero().to_string()]);
        inside.arg(command.get_program()).args(command.get_args()).current_dir(command.get_current_dir().unwrap());
        inside
    }
}

/// Packets from one address to another vanish without a sign, until this is dropped. `all` stands for any address.
pub struct Cut(String);

impl Cut {
    pub fn new(from: &str, to: &str) -> Self {
        let rule = format!("pref 10 from {from} to {to} blackhole");
        shell(&format!("ip rule add {rule}"));
        Self(rule)
    }

    /// One way, the other way, or both, for a `way` of 0, 1 or 2.
    pub fn between(one: &str, other: &str, way: u64) -> Vec<Self> {
        let ways = [(way != 1, one, other), (way != 0, other, one)];
        ways.into_iter().filter(|it| it.0).map(|(_, from, to)| Self::new(from, to)).collect()
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        shell(&format!("ip rule del {}", self.0));
    }
}
