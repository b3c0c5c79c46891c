//! Carries out the machine's requests. Dropping an action's future cancels the action.

mod cache;
mod function;
mod http;
mod openapi;
mod process_group;
mod shell;

use std::collections::{BTreeSet, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use self::http::Transport;
pub use function::Context;
pub(crate) use function::{Function, erase};
use futures_util::FutureExt;
use penstock_flow::action::{Action, Script};
use penstock_flow::machine::{Machine, Request};
use penstock_flow::{Environment, Fault, Flow, Need, Standard, Value, redact};
use process_group::Supervisor;
use uuid::Uuid;

use crate::environments::Environments;
use crate::error::Error;
use crate::id::InstanceId;
use crate::net::buffers::Buffers;
use crate::net::trace;
use crate::settings::Settings;

/// What one host can do.
pub(crate) struct Actions {
    functions: HashMap<String, Function>,
    permissions: BTreeSet<Need>,
    http: http::Client,
    documents: openapi::Documents,
    processes: Supervisor,
    pub environments: Arc<Environments>,
}

/// What an action has of the instance that asks for it.
pub(crate) struct Asker {
    pub instance: InstanceId,
    pub environment: Option<Arc<Environment>>,
    /// As [`trace::context`] gives it.
    pub trace: Option<String>,
}

impl Actions {
    pub fn new(
        functions: HashMap<String, Function>,
        permissions: BTreeSet<Need>,
        settings: &Settings,
        environments: Environments,
    ) -> Self {
        let (max, buffers) = (&settings.max, Buffers::new(settings.max.buffers));
        let transport = Transport::new(settings.http_allow.clone(), max.http_reply, buffers.clone());
        let (http, documents) = (http::Client::new(transport, settings.http_timeout), openapi::Documents::new());
        let processes = Supervisor::new(max.process_output, buffers);
        Self { functions, permissions, http, documents, processes, environments: Arc::new(environments) }
    }

    /// A new instance of a flow, as it runs on this host.
    pub fn machine(&self, flow: Arc<Flow>, id: Uuid, input: Value) -> Machine {
        let environment = self.environments.of_flow(&flow);
        Machine::new(flow, id, input).with_environment(environment)
    }

    pub fn function_names(&self) -> Vec<&str> {
        self.functions.keys().map(String::as_str).collect()
    }

    pub fn offers(&self) -> Vec<Need> {
        let functions = self.functions.keys().map(|name| Need::Function(name.as_str().into()));
        functions.chain(self.permissions.iter().cloned()).collect()
    }

    pub fn meets(&self, need: &Need) -> bool {
        match need {
            Need::Shell | Need::Script | Need::Sql => self.permissions.contains(need),
            Need::Function(name) => self.functions.contains_key(&**name),
        }
    }

    /// Names the first thing that a flow needs and this host lacks.
    pub fn check(&self, flow: &Flow) -> Result<(), Error> {
        let describe = |need: &Need| match need {
            Need::Shell => "runs shell commands, which this host does not allow (`--allow shell`)".to_owned(),
            Need::Script => "runs scripts, which this host does not allow (`--allow script`)".to_owned(),
            Need::Sql => "runs SQL, which this host does not allow (`--allow sql`)".to_owned(),
            Need::Function(name) => format!("calls the function `{name}`, which this host does not have"),
        };
        match Vec::from_iter(flow.needs.iter().filter(|need| !self.meets(need)).map(describe)).join("; and it ") {
            lacking if lacking.is_empty() => Ok(()),
            lacking => Err(Error::NotAllowed(format!("{} {lacking}", crate::runtime::catalog::name_of(flow)))),
        }
    }

    pub async fn run(&self, asker: Asker, mut request: Request) -> Result<Value, Fault> {
        let Asker { instance, environment, trace } = asker;
        if let Some(context) = &trace {
            trace::pass_on(context, &mut request.action);
        }
        let key = &*request.idempotency_key;
        let lacking = |what: &str| Standard::Runtime.fault(format!("this host cannot run {what}"));
        let action = async {
            match request.action {
                // Boxed, so that a Rust function's future is not as large as these.
                Action::Http(request) => Box::pin(self.http.call(*request, key)).await,
                Action::OpenApi(call) => Box::pin(self.documents.call(&self.http, *call, key)).await,
                Action::Shell(_) if !self.meets(&Need::Shell) => Err(lacking("shell commands")),
                Action::Shell(command) => Box::pin(shell::run(&self.processes, command, None, key)).await,
                Action::Script(_) if !self.meets(&Need::Script) => Err(lacking("scripts")),
                Action::Script(script) => Box::pin(self.script(*script, key)).await,
                Action::Begin | Action::Sql { .. } => Err(lacking("SQL outside a transaction")),
                Action::Function { name, input } => {
                    let function = self.functions.get(&*name).ok_or_else(|| lacking(&name))?;
                    function(input, Context::new(instance, key.to_owned(), trace)).await
                }
            }
        };
        let mut action = std::pin::pin!(action);
        let redactor = environment.as_ref().and_then(|environment| environment.redactor());
        let redacting = std::future::poll_fn(|task| redact::during(redactor, || action.as_mut().poll(task)));
        AssertUnwindSafe(redacting).catch_unwind().await.unwrap_or_else(|panic| {
            Err(Standard::Runtime.fault(format!("the action panicked: {}", panic_message(&*panic))))
        })
    }

    async fn script(&self, Script { language, source, mut process }: Script, key: &str) -> Result<Value, Fault> {
        if let Some(source) = source {
            let code = self.http.fetch_resource(source, "the script").await?.body;
            process.command = String::from_utf8_lossy(&code).trim_start_matches('\u{feff}').to_owned();
        }
        shell::run(&self.processes, process, Some(language), key).await
    }
}

pub(crate) fn panic_message(panic: &(dyn std::any::Any + Send)) -> &str {
    panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message")
}

/// An error with its causes.
fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
