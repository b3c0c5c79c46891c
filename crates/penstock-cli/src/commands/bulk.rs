//! `start --inputs`: an instance for each line of a file.
//!
//! The whole file is checked first, so a bad line starts nothing. The lines then go in order, a batch at a time,
//! so whatever stops the command, it can say which were started.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use axum::http::Method;
use indicatif::{ProgressBar, ProgressStyle};
use penstock::Status;
use penstock_server::MAX_BATCH;
use penstock_server::wire::{self, Batch, Instance, Started};
use serde_json::json;
use serde_json::value::RawValue;

use super::outcome;
use super::start::warn_if_stranded;
use crate::client::{Client, Refusal};
use crate::failure::{FAILED, Failure, Result};
use crate::files::{self, unreadable};
use crate::signals::Signals;
use crate::terminal::{count, note, plain, say};

const BATCH_BYTES: usize = 1 << 20;
const MOST_SHOWN: usize = 10;

pub struct Inputs {
    path: PathBuf,
    reader: BufReader<File>,
    /// The number of the last line that was read.
    line: usize,
    total: usize,
}

impl Inputs {
    pub fn check(path: &Path) -> Result<Self> {
        // A copy can be read twice even if it came from a pipe, and cannot change in between.
        let mut copy =
            tempfile::tempfile().map_err(|error| Failure::failed(error).within("cannot make a temporary file"))?;
        std::io::copy(&mut files::open(path)?, &mut copy).map_err(|error| unreadable(path, error))?;
        let mut inputs = Self { path: path.to_owned(), reader: BufReader::new(copy), line: 0, total: 0 };
        inputs.rewind()?;
        let mut bad = 0;
        while let Some(input) = inputs.next()? {
            inputs.total += 1;
            if let Err(problem) = input {
                bad += 1;
                if bad <= MOST_SHOWN {
                    note(plain(&format!("{}: line {}: {problem}", path.display(), inputs.line)));
                }
            }
        }
        if bad > 0 {
            let problem = format!("{} has {}, so nothing was started", path.display(), count(bad, "bad line"));
            return Err(Failure::usage(format!("{problem}; each line must be one whole JSON value")));
        }
        inputs.rewind()?;
        if inputs.total == 1 && inputs.next()?.is_some_and(|input| input.is_ok_and(|it| it.get().starts_with('['))) {
            note("warning: the file's one line is an array, which is one input; `jq -c '.[]'` gives each item a line");
        }
        inputs.rewind()?;
        Ok(inputs)
    }

    fn rewind(&mut self) -> Result<()> {
        self.line = 0;
        self.reader.rewind().map_err(|error| unreadable(&self.path, error))
    }

    /// The next line that is not blank, or what is wrong with it.
    fn next(&mut self) -> Result<Option<std::result::Result<Box<RawValue>, String>>> {
        loop {
            let (mut bytes, most) = (Vec::new(), penstock_flow::expr::bounds::Bounds::current().input);
            let read = (&mut self.reader).take(most as u64 + 1).read_until(b'\n', &mut bytes);
            self.line += 1;
            match read.map_err(|error| unreadable(&self.path, error))? {
                0 => return Ok(None),
                length if length > most => {
                    let problem =
                        format!("line {} is {}", self.line, penstock_flow::expr::bounds::too_large("input", most));
                    return Err(unreadable(&self.path, problem));
                }
                _ => {}
            }
            match str::from_utf8(&bytes).map(|text| files::without_bom(text).trim_end()) {
                Ok("") => {}
                Ok(text) => return Ok(Some(files::json(text).map_err(|it| it.to_string().replace("line 1 ", "")))),
                Err(error) => return Ok(Some(Err(format!("save it as UTF-8 ({error})")))),
            }
        }
    }

    /// The next starts, and their lines.
    fn batch(&mut self, like: &wire::Start) -> Result<(Vec<usize>, Batch)> {
        let (mut lines, mut starts, mut bytes) = (Vec::new(), Vec::new(), 0);
        while starts.len() < MAX_BATCH && bytes < BATCH_BYTES {
            let Some(input) = self.next()? else { break };
            let (input, key) =
                (input.map_err(Failure::usage)?, like.key.as_ref().map(|key| format!("{key}:{}", self.line)));
            bytes += input.get().len();
            lines.push(self.line);
            starts.push(wire::Start { input: Some(input), key, ..like.clone() });
        }
        Ok((lines, Batch { starts }))
    }
}

struct Bulk<'a> {
    client: &'a Client,
    wants_output: bool,
    is_json: bool,
    bar: ProgressBar,
    started: usize,
    /// How many of those their keys found, and did not make.
    known: usize,
    failed: usize,
    /// By line, the instances whose outputs are still to be printed.
    awaited: Vec<(usize, String)>,
}

pub async fn start(
    client: &Client,
    mut inputs: Inputs,
    like: &wire::Start,
    wants_output: bool,
    is_json: bool,
) -> Result<()> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}, {eta} left");
    let bar = ProgressBar::new(inputs.total as u64).with_style(style.unwrap_or(ProgressStyle::default_bar()));
    let mut bulk = Bulk { client, wants_output, is_json, bar, started: 0, known: 0, failed: 0, awaited: Vec::new() };
    let mut signals = Signals::catch()?;
    let sent = bulk.send_all(&mut inputs, like, &mut signals).await;
    bulk.bar.finish_and_clear();
    note(format_args!("started {} of {}", bulk.started, count(inputs.total, "instance")));
    if bulk.known > 0 {
        note(format_args!(
            "{} of those made no new instance: they had been started before under the same keys, or were skipped or debounced",
            bulk.known
        ));
    }
    sent?;
    tokio::select! {
        waited = bulk.wait_for_all() => waited?,
        code = signals.next() => return Err(Failure::reported(code)),
    }
    if bulk.failed == 0 { Ok(()) } else { Err(Failure::reported(FAILED)) }
}

impl Bulk<'_> {
    async fn send_all(&mut self, inputs: &mut Inputs, like: &wire::Start, signals: &mut Signals) -> Result<()> {
        self.bar.set_message("starting");
        let advice = match like.key {
            Some(_) => "the same command starts only those that are missing",
            None => "with --key, a bulk start can be repeated safely",
        };
        let mut has_looked = like.quick.is_some();
        loop {
            let (lines, batch) = inputs.batch(like)?;
            let (Some(first), Some(last)) = (lines.first(), lines.last()) else { return Ok(()) };
            let rest = format!("line {first} and those after it were not started");
            let sending = self.client.send::<Started>(Method::POST, "/v1/instances/batch", &batch);
            let refusal = match finish(sending, signals).await {
                (Some(Ok((_, Started { instances, known }))), interruption) => {
                    self.known += known.len();
                    if let Some(it) = instances.iter().find(|it| !has_looked && it.status == Status::Pending) {
                        has_looked = true;
                        warn_if_stranded(self.client, &format!("{}@{}", it.flow, it.version)).await;
                    }
                    self.took(&lines, instances, like.wait.is_some())?;
                    let Some(code) = interruption else { continue };
                    let message = format!("interrupted; the lines after {last} were not started; {advice}");
                    return Err(Failure { code, ..Failure::failed(message) });
                }
                (Some(Err(refusal)), _) => refusal,
                (None, _) => Refusal::NoReply("interrupted".to_owned()),
            };
            let state = match &refusal {
                Refusal::NotSent(_) => rest,
                Refusal::Problem(problem) if problem.more.started.is_empty() => rest,
                Refusal::Problem(problem) => {
                    let lines = lines.iter().copied().zip(&problem.more.started);
                    self.name(lines.clone().filter_map(|(line, id)| Some((line, id.as_deref()?))))?;
                    let refused = ranges(lines.filter(|(_, id)| id.is_none()).map(|it| it.0));
                    format!("not started: line {refused}, and any after {last}")
                }
                Refusal::NoReply(_) => {
                    format!("lines {first} to {last} may have been started, and none after them was")
                }
            };
            let failure = at_line(refusal, &lines);
            return Err(Failure { message: format!("{}; {state}; {advice}", failure.message), ..failure });
        }
    }

    fn took(&mut self, lines: &[usize], instances: Vec<Instance>, have_ended: bool) -> Result<()> {
        let instances = lines.iter().copied().zip(instances).collect::<Vec<_>>();
        self.bar.inc(instances.len() as u64);
        if !self.wants_output {
            self.name(instances.iter().map(|(line, it)| (*line, it.id.as_str())))?;
        } else {
            self.started += instances.len();
        }
        for (line, instance) in instances {
            if have_ended {
                self.ended(line, &instance)?;
            } else if self.wants_output {
                self.awaited.push((line, instance.id));
            }
        }
        Ok(())
    }

    fn name<'i>(&mut self, started: impl Iterator<Item = (usize, &'i str)>) -> Result<()> {
        let show = |(line, id): (usize, &str)| {
            if self.is_json { json!({ "line": line, "id": id }).to_string() } else { id.to_owned() }
        };
        let shown: Vec<String> = started.map(show).collect();
        self.started += shown.len();
        if shown.is_empty() { Ok(()) } else { self.bar.suspend(|| say(shown.join("\n"))) }
    }

    /// An instance with no output prints an error in its place, so that outputs and inputs stay in step.
    fn ended(&mut self, line: usize, instance: &Instance) -> Result<()> {
        let output = outcome::output(instance).map(str::to_owned).unwrap_or_else(|failure| {
            self.failed += 1;
            self.bar.suspend(|| note(plain(&format!("error: line {line}: {}", failure.message))));
            failure.to_json().to_string()
        });
        if self.wants_output { self.bar.suspend(|| say(output)) } else { Ok(()) }
    }

    async fn wait_for_all(&mut self) -> Result<()> {
        self.bar.reset();
        self.bar.set_message("waiting");
        for (line, id) in std::mem::take(&mut self.awaited) {
            self.ended(line, &outcome::settled(self.client, &id).await?)?;
            self.bar.inc(1);
        }
        self.bar.finish_and_clear();
        Ok(())
    }
}

/// Lets a batch that is on its way land despite one signal, so that its fate is known.
async fn finish<T>(work: impl Future<Output = T>, signals: &mut Signals) -> (Option<T>, Option<u8>) {
    let (mut work, mut interruption) = (std::pin::pin!(work), None);
    loop {
        tokio::select! {
            done = &mut work => return (Some(done), interruption),
            code = signals.next() => if interruption.replace(code).is_some() { return (None, interruption) },
        }
    }
}

/// Names the file's line where the server named a place in the batch.
fn at_line(mut refusal: Refusal, lines: &[usize]) -> Failure {
    if let Refusal::Problem(problem) = &mut refusal
        && let Some(line) = problem.more.index.and_then(|index| lines.get(index))
    {
        let cause = problem.detail.split_once(": ").and_then(|(_, rest)| rest.rsplit_once("; "));
        problem.detail = format!("line {line}: {}", cause.map_or(&*problem.detail, |cause| cause.0));
    }
    refusal.into()
}

/// As in `3, 7-9`.
fn ranges(lines: impl Iterator<Item = usize>) -> String {
    let lines: Vec<usize> = lines.collect();
    let show = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        one => one.iter().map(usize::to_string).collect(),
    };
    lines.chunk_by(|line, next| line + 1 == *next).map(show).collect::<Vec<_>>().join(", ")
}
