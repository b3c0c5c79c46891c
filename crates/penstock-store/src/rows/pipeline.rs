//! Gathers the statements of one transaction, so that many share one round trip.
//!
//! Nothing is sent until an answer is needed. So to read many rows, send all their statements first, and then get the
//! answers.

use std::marker::PhantomData;
use std::mem::take;

use super::fields::{Cell, Decode};
use super::statement::{Call, Request};
use crate::{HostId, StoreError};

pub(crate) enum Failure {
    /// A guard failed, or another transaction holds a lock. The transaction may be run again.
    Conflict,
    /// It waited for a lock for as long as it was allowed to.
    LockTimeout,
    Store(StoreError),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

/// For work that is not run again.
impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Conflict => Self::Unavailable("other transactions kept getting in its way".into()),
            Failure::LockTimeout => Self::Unavailable("another transaction held a lock for too long".into()),
            Failure::Store(error) => error,
        }
    }
}

pub(crate) type Outcome<T> = Result<T, Failure>;

/// One transaction on a database.
pub(crate) trait Backend {
    /// Several transactions write at once, and a commit's answer can be lost.
    const IS_SERVER: bool;

    /// Runs the requests in order, and gives the cells of each one's rows. After the last, the back end may commit.
    async fn exchange(&mut self, requests: Vec<Request>, is_last: bool) -> Outcome<Vec<Vec<Cell>>>;

    /// Undoes what was exchanged, gives up its locks, and lets the work begin again.
    async fn restart(&mut self) -> Result<(), StoreError>;

    /// Whether a host's process is known to have ended, whatever its lease says.
    fn has_exited(&self, _host: HostId) -> bool {
        false
    }
}

/// Stands for the rows of a call that has been sent.
pub(crate) struct Answer<R>(usize, PhantomData<fn() -> R>);

/// The writes of several instances, with those of one statement side by side, where a back end can run them as one.
/// Each instance's own writes keep their order.
#[derive(Default)]
pub(crate) struct Writes {
    groups: Vec<Vec<Request>>,
    /// The group that has the last write of the present instance.
    last: usize,
}

impl Writes {
    pub fn begin_instance(&mut self) {
        self.last = 0;
    }

    pub fn add<R>(&mut self, Call(request, _): Call<R>) {
        let alike = self.groups[self.last..].iter().position(|group| group[0].is_alike(&request));
        self.last = alike.map_or(self.groups.len(), |offset| self.last + offset);
        match self.groups.get_mut(self.last) {
            Some(group) => group.push(request),
            None => self.groups.push(vec![request]),
        }
    }

    pub fn add_all<R>(&mut self, calls: impl IntoIterator<Item = Call<R>>) {
        calls.into_iter().for_each(|call| self.add(call));
    }
}

pub(crate) struct Pipeline<'b, B> {
    pub backend: &'b mut B,
    unsent: Vec<Request>,
    answers: Vec<Vec<Cell>>,
    /// Those that must be true.
    expected: Vec<Answer<bool>>,
    has_written: bool,
}

impl<'b, B: Backend> Pipeline<'b, B> {
    pub fn new(backend: &'b mut B) -> Self {
        Self { backend, unsent: Vec::new(), answers: Vec::new(), expected: Vec::new(), has_written: false }
    }

    pub fn has_written(&self) -> bool {
        self.has_written
    }

    fn push(&mut self, request: Request) {
        self.has_written |= !request.statement.is_read();
        self.unsent.push(request);
    }

    pub fn send<R>(&mut self, Call(request, _): Call<R>) -> Answer<R> {
        self.push(request);
        Answer(self.answers.len() + self.unsent.len() - 1, PhantomData)
    }

    pub fn send_writes(&mut self, writes: Writes) {
        writes.groups.into_iter().flatten().for_each(|request| self.push(request));
    }

    pub fn send_all<R>(&mut self, calls: impl IntoIterator<Item = Call<R>>) -> Vec<Answer<R>> {
        calls.into_iter().map(|call| self.send(call)).collect()
    }

    /// The next answer that is needed is a conflict, unless this call gives true.
    pub fn expect(&mut self, call: Call<bool>) {
        let answer = self.send(call);
        self.expected.push(answer);
    }

    async fn exchange(&mut self, is_last: bool) -> Outcome<()> {
        // Boxed, since a back end's future can be large, and would be part of every rule's.
        let answers = Box::pin(self.backend.exchange(take(&mut self.unsent), is_last)).await?;
        self.answers.extend(answers);
        for answer in take(&mut self.expected) {
            if self.take(answer)? != [true] {
                return Err(Failure::Conflict);
            }
        }
        Ok(())
    }

    /// Sends all that is left, and may commit. The answers can be had afterwards.
    pub async fn finish(&mut self) -> Outcome<()> {
        if !self.expected.is_empty() {
            self.exchange(false).await?;
        }
        self.exchange(true).await
    }

    fn take<R: Decode>(&mut self, Answer(position, _): Answer<R>) -> Outcome<Vec<R>> {
        let damaged = || StoreError::Refused("a row holds a value that does not fit its column".into());
        let (mut cells, mut rows) = (take(self.answers.get_mut(position).ok_or_else(damaged)?).into_iter(), Vec::new());
        while cells.len() > 0 {
            rows.push(R::decode(&mut cells).ok_or_else(damaged)?);
        }
        Ok(rows)
    }

    pub async fn rows<R: Decode>(&mut self, answer: Answer<R>) -> Outcome<Vec<R>> {
        if answer.0 >= self.answers.len() {
            self.exchange(false).await?;
        }
        self.take(answer)
    }

    pub async fn first<R: Decode>(&mut self, answer: Answer<R>) -> Outcome<Option<R>> {
        Ok(self.rows(answer).await?.into_iter().next())
    }

    /// For a statement that always gives one row.
    pub async fn one<R: Decode>(&mut self, answer: Answer<R>) -> Outcome<R> {
        self.first(answer).await?.ok_or_else(|| StoreError::Unavailable("a statement gave no row".into()).into())
    }

    pub async fn read<R: Decode>(&mut self, call: Call<R>) -> Outcome<Vec<R>> {
        let answer = self.send(call);
        self.rows(answer).await
    }

    pub async fn read_one<R: Decode>(&mut self, call: Call<R>) -> Outcome<R> {
        let answer = self.send(call);
        self.one(answer).await
    }

    /// The rows of each call, in one round trip.
    pub async fn read_each<R: Decode>(&mut self, calls: Vec<Call<R>>) -> Outcome<Vec<Vec<R>>> {
        let mut rows = Vec::with_capacity(calls.len());
        for answer in self.send_all(calls) {
            rows.push(self.rows(answer).await?);
        }
        Ok(rows)
    }
}
