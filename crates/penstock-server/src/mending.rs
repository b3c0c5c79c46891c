//! Routes that mend one instance, or move it to another version.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use penstock::{Command, Error, InstanceId, Role, Status};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::App;
use crate::access::{Caller, require};
use crate::extract::{Body, Id, NoQuery, OptionalBody, Query};
use crate::problem::Result;
use crate::wire::{Edit, Instance, Migration, NewOperation, Problem, Rerun, Retry, Skip};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Retrying {
    /// Also end the pause of an instance that waits to retry by itself.
    now: Option<bool>,
}

fn with<T>(command: Command, given: Option<T>, option: fn(Command, T) -> Command) -> Command {
    given.into_iter().fold(command, option)
}

/// The command that a request's fields make, if its caller may give it. The engine refuses a field that it does not take.
pub(crate) fn command(caller: &Caller, mut it: NewOperation) -> Result<Command> {
    let lacking = |field: &str| Problem::bad_request(format!("`{}` needs `{field}`", it.command));
    let command = match it.command.trim().to_ascii_lowercase().as_str() {
        "suspend" => Command::suspend(),
        "resume" => Command::resume(),
        "cancel" => Command::cancel(),
        "priority" => Command::set_priority(it.priority.take().ok_or_else(|| lacking("priority"))?),
        "purge" => Command::purge(),
        "retry" => Command::retry(),
        "migrate" => Command::migrate(),
        "skip" => Command::skip(),
        "edit" => Command::edit(it.context.take().ok_or_else(|| lacking("context"))?),
        "rerun" if it.task.is_none() => Command::rerun(it.from.take().ok_or_else(|| lacking("from"))?),
        "rerun" => return Err(Problem::bad_request("`rerun` takes `from`, and no `task`")),
        other => {
            let known = "suspend, resume, cancel, priority, purge, retry, migrate, skip, edit, rerun";
            return Err(Problem::bad_request(format!("the command `{other}` is not one of: {known}")));
        }
    };
    if let Some(field) = it.priority.map(|_| "priority").or(it.from.map(|_| "from")) {
        return Err(Problem::bad_request(format!("`{}` takes no `{field}`", command.name())));
    }
    let mut command = it.map.into_iter().fold(command.actor(&caller.name), |command, (old, new)| command.map(old, new));
    for (text, option) in [
        (it.version, Command::version as fn(_, String) -> _),
        (it.task, Command::task),
        (it.reason.or_else(|| caller.reason.clone()), Command::reason),
    ] {
        command = with(command, text, option);
    }
    for (data, option) in
        [(it.input, Command::input as fn(_, Box<_>) -> _), (it.output, Command::output), (it.context, Command::context)]
    {
        command = with(command, data, option);
    }
    for (is_set, option) in
        [(it.dry_run, Command::dry_run as fn(_) -> _), (it.force, Command::force), (it.now, Command::now)]
    {
        command = if is_set { option(command) } else { command };
    }
    let needed = match command.name() {
        "purge" => Role::Admin,
        _ if command.overrides_flow() => Role::Deploy,
        _ => Role::Run,
    };
    require(caller.role, needed).map(|()| command)
}

async fn apply(app: &App, caller: &Caller, id: InstanceId, name: &str, fields: NewOperation) -> Result<Json<Instance>> {
    let command = command(caller, NewOperation { command: name.to_owned(), ..fields })?;
    let applied = app.engine.apply(id, command).await.map_err(|error| {
        let hint = match (&error, name) {
            (Error::WrongStatus(status), "edit" | "skip") if !status.has_ended() => "; suspend it first",
            (Error::WrongStatus(_), "rerun") => "; cancel it first, or wait until it has ended",
            (Error::WrongStatus(Status::Completed | Status::Cancelled), _) => "; `rerun` runs it again from a task",
            _ => "",
        };
        let problem = Problem::from(error);
        Problem { detail: format!("{}{hint}", problem.detail), ..problem }
    });
    Ok(Json(applied?.ok_or(Error::InstanceNotFound(id))?.into()))
}

/// Continues a faulted instance at the task that failed.
///
/// With a `version` or an `input` it needs the `deploy` role.
#[utoipa::path(post, path = "/v1/instances/{id}/retry", operation_id = "retry_instance", tag = "instances",
    params(("id" = String, Path), Retrying), request_body = Option<Retry>,
    responses((status = 200, description = "The instance.", body = Instance), Problem))]
pub(crate) async fn retry(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Id(id): Id,
    Query(query): Query<Retrying>,
    OptionalBody(Retry { version, map, input, task, reason }): OptionalBody<Retry>,
) -> Result<Json<Instance>> {
    let now = query.now == Some(true);
    apply(&app, &caller, id, "retry", NewOperation { version, map, input, task, reason, now, ..Default::default() })
        .await
}

/// Moves an instance to another version of its flow, whole or not at all.
///
/// One that does not fit gives 409, with `conflicts`.
#[utoipa::path(post, path = "/v1/instances/{id}/migrate", operation_id = "migrate_instance", tag = "instances",
    params(("id" = String, Path)), request_body = Option<Migration>,
    responses((status = 200, description = "The instance.", body = Instance), Problem))]
pub(crate) async fn migrate(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Id(id): Id,
    _: NoQuery,
    OptionalBody(Migration { version, map, dry_run, reason }): OptionalBody<Migration>,
) -> Result<Json<Instance>> {
    apply(&app, &caller, id, "migrate", NewOperation { version, map, dry_run, reason, ..Default::default() }).await
}

/// Ends the task at which an instance has faulted or waits, and lets it go on.
#[utoipa::path(post, path = "/v1/instances/{id}/skip", operation_id = "skip_task", tag = "instances",
    params(("id" = String, Path)), request_body = Option<Skip>,
    responses((status = 200, description = "The instance.", body = Instance), Problem))]
pub(crate) async fn skip(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Id(id): Id,
    _: NoQuery,
    OptionalBody(Skip { output, task, reason }): OptionalBody<Skip>,
) -> Result<Json<Instance>> {
    apply(&app, &caller, id, "skip", NewOperation { output, task, reason, ..Default::default() }).await
}

/// Replaces the `$context` of a suspended or faulted instance.
#[utoipa::path(patch, path = "/v1/instances/{id}/state", operation_id = "edit_state", tag = "instances",
    params(("id" = String, Path)), request_body = Edit,
    responses((status = 200, description = "The instance.", body = Instance), Problem))]
pub(crate) async fn edit(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Id(id): Id,
    _: NoQuery,
    Body(Edit { context, reason }): Body<Edit>,
) -> Result<Json<Instance>> {
    apply(&app, &caller, id, "edit", NewOperation { context: Some(context), reason, ..Default::default() }).await
}

/// Makes a new instance that begins at a task, with the data that an ended one had there.
#[utoipa::path(post, path = "/v1/instances/{id}/rerun", operation_id = "rerun_instance", tag = "instances",
    params(("id" = String, Path)), request_body = Rerun,
    responses((status = 201, description = "The new instance.", body = Instance), Problem))]
pub(crate) async fn rerun(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Id(id): Id,
    _: NoQuery,
    Body(Rerun { from, version, map, input, context, reason }): Body<Rerun>,
) -> Result<(StatusCode, Json<Instance>)> {
    let fields = NewOperation { from: Some(from), version, map, input, context, reason, ..Default::default() };
    Ok((StatusCode::CREATED, apply(&app, &caller, id, "rerun", fields).await?))
}
