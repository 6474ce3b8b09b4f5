//! The handle through which a handler or a scope sends.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::command::{Command, ReplySender, runtime_has_shut_down};
use super::hooks::{Completion, Hooks};
use super::send_buffer::{FIRST_UNIT_ID, RollbackRequester, SendBuffer};
use crate::codec::{Codecs, Encode};
use crate::error::{BoxError, Error, ErrorKind, boxed, panic_text};
use crate::record::{ConsumerOffsets, EncodedRecord, Encoding, NewRecord, OutgoingRecord, Receipt, check_topic_name};

tokio::task_local! {
    static CURRENT: Option<Tx>;
}

/// Makes a synchronous call during which [`Tx::current`] returns `tx`.
#[inline]
pub(super) fn with_current<T>(tx: Option<Tx>, call: impl FnOnce() -> T) -> T {
    CURRENT.sync_scope(tx, call)
}

/// Sends records in a transaction: all of them become visible, or none.
///
/// Clones are cheap and belong to the same transaction. Once its handler or scope has returned, every clone fails with
/// [`ErrorKind::NoTransaction`], or with [`ErrorKind::TimedOut`] if the time-out ended it. Adding a hook and
/// [`set_rollback_only`](Self::set_rollback_only) fail in no other way.
#[derive(Clone)]
pub struct Tx {
    pub(super) buffer: Arc<SendBuffer>,
    /// Which of the buffer's units this belongs to.
    pub(super) unit_id: u64,
    /// Whether this was given to a scope that joined the transaction, rather than to the one that began it.
    pub(super) is_participant: bool,
}

impl SendBuffer {
    /// The `Tx` for a new buffer's first unit.
    pub(crate) fn first_tx(self: &Arc<Self>) -> Tx {
        Tx { buffer: Arc::clone(self), unit_id: FIRST_UNIT_ID, is_participant: false }
    }

    /// The `Tx` for the first unit of a listener's job, with room reserved for what the whole job is expected to send.
    /// The buffer must be empty.
    pub(crate) fn tx_with_capacity(self: &Arc<Self>, records: usize, bytes: usize) -> Tx {
        let unit_id = self.reset_with_capacity(records, bytes);
        Tx { buffer: Arc::clone(self), unit_id, is_participant: false }
    }
}

impl Tx {
    /// The transaction that the current task is in, if any.
    ///
    /// It does not follow `tokio::spawn`. Carry it along with [`scope`](Self::scope).
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Clone::clone).ok().flatten()
    }

    /// Runs `future` with this as its [current](Self::current) transaction, so that templates in it join.
    ///
    /// Dropping it only drops `future`: the transaction can still commit, with whatever that had sent.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(Some(self.clone()), future)
    }

    /// Sends a record, without waiting. Pass [`Null`](crate::Null) for no key, or for a tombstone.
    ///
    /// # Errors
    ///
    /// [`Refused`](ErrorKind::Refused) if the record cannot be encoded, is invalid or is too large, and
    /// [`LimitExceeded`](ErrorKind::LimitExceeded) past `max_unsent_bytes`. Any send that fails, here or later at the
    /// broker, makes the transaction abort, even if the error is ignored.
    #[inline]
    pub fn send(&self, topic: &str, key: impl Encode, value: impl Encode) -> Result<Receipt, Error> {
        self.send_record(OutgoingRecord::to(topic).key(key).value(value))
    }

    /// Like [`send`](Self::send), for a record with a partition, a timestamp or headers. Its errors are the same.
    #[inline]
    pub fn send_record<K: Encode, V: Encode>(&self, record: OutgoingRecord<'_, K, V>) -> Result<Receipt, Error> {
        let send = || match record.encode(self.codecs(), |encoded| self.buffer.push(self.unit_id, encoded))? {
            Encoding::Done(receipt) => Ok(receipt),
            Encoding::Unfinished(record) => {
                self.buffer.enqueue(&mut *self.buffer.lock_unsealed(self.unit_id)?, *record)
            }
        };
        send().map_err(|error| self.set_abortable_error(error))
    }

    /// Like [`send`](Self::send), for a record that has been encoded already. Its errors are the same.
    pub fn send_encoded(&self, record: &EncodedRecord) -> Result<Receipt, Error> {
        record.with_new_record(|borrowed| self.send_new_record(borrowed))
    }

    pub(crate) fn send_new_record(&self, record: NewRecord<'_>) -> Result<Receipt, Error> {
        self.buffer.push(self.unit_id, record).map_err(|error| self.set_abortable_error(error))
    }

    /// Like [`send_record`](Self::send_record), but it waits for a codec that has to. In a dedicated transaction it also
    /// flushes rather than exceed `max_unsent_bytes`.
    pub(crate) async fn send_when_room<K: Encode, V: Encode>(
        &self,
        record: OutgoingRecord<'_, K, V>,
    ) -> Result<Receipt, Error> {
        let needs_flush = |error: &Error| error.kind() == ErrorKind::LimitExceeded && !self.buffer.is_grouped();
        let unfinished = loop {
            match record.encode(self.codecs(), |encoded| self.buffer.push(self.unit_id, encoded)) {
                Ok(Encoding::Done(receipt)) => return Ok(receipt),
                Ok(Encoding::Unfinished(record)) => break record,
                Err(error) if needs_flush(&error) => {}
                Err(error) => return Err(self.set_abortable_error(error)),
            }
            self.flush().await?;
        };
        let mut finishing = Box::pin(unfinished.finish_within(self.buffer.operation_timeout));
        let record =
            self.waiting_for_codec(finishing.as_mut()).await.map_err(|error| self.set_abortable_error(error))?;
        loop {
            match record.with_new_record(|encoded| self.buffer.push(self.unit_id, encoded)) {
                Err(error) if needs_flush(&error) => {}
                result => return result.map_err(|error| self.set_abortable_error(error)),
            }
            self.flush().await?;
        }
    }

    #[inline]
    pub(crate) fn codecs(&self) -> &Codecs {
        &self.buffer.codecs
    }

    /// Waits until the broker has acknowledged everything sent so far. Cancelling it changes nothing.
    ///
    /// # Errors
    ///
    /// The failure of any earlier send. [`Conflict`](ErrorKind::Conflict) in a grouped transaction, which sends
    /// nothing until its handler or scope has returned.
    pub async fn flush(&self) -> Result<(), Error> {
        self.finish_waiting_sends().await?;
        let flushed = self.run_on_producer("`flush`", Command::Flush)?;
        flushed.await.map_err(|error| self.set_abortable_error(error))
    }

    /// Commits another consumer's offsets with this transaction. Once polled, cancelling does not take them back.
    ///
    /// # Errors
    ///
    /// [`Rebalanced`](ErrorKind::Rebalanced) if the group rejects the member. [`Conflict`](ErrorKind::Conflict) in a
    /// grouped transaction, where that would fail other callers too. [`Config`](ErrorKind::Config) for an invalid topic
    /// name or a negative number. After any error the transaction can only abort.
    pub async fn send_offsets(&self, offsets: ConsumerOffsets) -> Result<(), Error> {
        let sent = async {
            for (name, offset) in &offsets.offsets {
                let next = offset.position.offset;
                check_topic_name(name.topic()).map_err(Error::config)?;
                if next < 0 || name.partition() < 0 {
                    return Err(Error::config(format!(
                        "offset {next} of {name} is not usable: neither may be negative"
                    )));
                }
            }
            self.run_on_producer("`send_offsets`", |reply| Command::SendOffsets(offsets, reply))?.await
        };
        sent.await.map_err(|error| self.set_abortable_error(error))
    }

    /// Makes sure that the transaction does not commit.
    ///
    /// A scope that marks the transaction it began still returns its own result. If a scope that joined marks it, the
    /// one that began it fails with [`RolledBack`](ErrorKind::RolledBack). In a listener it is a failed attempt.
    pub fn set_rollback_only(&self) -> Result<(), Error> {
        let mut state = self.buffer.lock_unsealed(self.unit_id)?;
        if state.rollback_only != Some(RollbackRequester::Owner) {
            let requester = if self.is_participant { RollbackRequester::Participant } else { RollbackRequester::Owner };
            state.rollback_only = Some(requester);
        }
        Ok(())
    }

    /// Runs `hook` when the handler or scope has succeeded, inside the transaction: it may still send.
    ///
    /// If it fails or panics, the transaction aborts with [`RolledBack`](ErrorKind::RolledBack).
    pub fn before_commit<E>(&self, hook: impl Future<Output = Result<(), E>> + Send + 'static) -> Result<(), Error>
    where
        E: Into<BoxError> + 'static,
    {
        let hook = async {
            let result = AssertUnwindSafe(hook).catch_unwind().await;
            result.map_err(|panic| format!("it panicked: {}", panic_text(&*panic)))?.map_err(boxed)
        };
        self.add_hook(|hooks| hooks.before_commit.push_back(Box::pin(hook)))
    }

    /// Runs `hook` after the transaction has committed, outside any transaction.
    ///
    /// A panic in it changes nothing. It is not run if the outcome is unknown, or if the process dies first.
    /// A listener cancels it at the [`handler_deadline`](crate::ListenerBuilder::handler_deadline), and at the
    /// [`stop_timeout`](crate::ListenerBuilder::stop_timeout).
    pub fn after_commit(&self, hook: impl Future<Output = ()> + Send + 'static) -> Result<(), Error> {
        self.add_hook(|hooks| hooks.after_commit.push_back(Box::pin(hook)))
    }

    /// Runs `hook` after the transaction has ended in any way, and after the [`after_commit`](Self::after_commit)
    /// hooks.
    pub fn after_completion<F>(&self, hook: impl FnOnce(Completion) -> F + Send + 'static) -> Result<(), Error>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.add_hook(|hooks| hooks.after_completion.push_back(Box::new(|completion| Box::pin(hook(completion)))))
    }

    /// Like [`scope`](Self::scope), for a synchronous call.
    #[inline]
    pub(crate) fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        with_current(Some(self.clone()), call)
    }

    /// Moves this `Tx` on to the buffer's next unit, once its own has ended.
    #[inline]
    pub(crate) fn move_to_next_unit(&mut self) {
        self.unit_id += 1;
    }

    fn add_hook(&self, add: impl FnOnce(&mut Hooks)) -> Result<(), Error> {
        add(self.buffer.lock_unsealed(self.unit_id)?.hooks.get_or_insert_default());
        Ok(())
    }

    /// Makes sure that the transaction aborts, and returns `error` for the caller to pass on.
    #[cold]
    pub(crate) fn set_abortable_error(&self, error: Error) -> Error {
        if let Ok(mut state) = self.buffer.lock(self.unit_id) {
            state.set_abortable_error(&error);
        }
        error
    }

    /// The error of the first send that has failed, here or at the broker. Failing that, the error of the first call
    /// that a grouped transaction does not allow.
    pub(crate) fn failed_send(&self) -> Option<Error> {
        self.buffer.lock(self.unit_id).ok()?.failed_send()
    }

    /// Queues a command for the producer of a dedicated transaction. `method` names the caller in the error for a grouped
    /// one.
    fn run_on_producer<F>(
        &self,
        method: &str,
        command: F,
    ) -> Result<impl Future<Output = Result<(), Error>> + use<F>, Error>
    where
        F: FnOnce(ReplySender) -> Command,
    {
        // The lock is held until the command is queued. Otherwise the transaction could end in between.
        let mut state = self.buffer.lock(self.unit_id)?;
        let Some(producer) = &self.buffer.producer else {
            let message = format!("{method} needs a transaction of its own, and this one is grouped: commit it alone");
            let error = Error::new(ErrorKind::Conflict, message);
            state.set_misuse_error(&error);
            return Err(error);
        };
        let (reply, result) = oneshot::channel();
        let _ = producer.send(command(reply));
        Ok(async { result.await.unwrap_or_else(|_| Err(runtime_has_shut_down())) })
    }

    /// Ends the unit so that it can never commit.
    pub(crate) fn discard(&self) {
        self.buffer.discard(self.unit_id, None);
    }

    pub(super) fn is_rollback_requested_by_owner(&self) -> bool {
        self.buffer.lock(self.unit_id).is_ok_and(|state| state.rollback_only == Some(RollbackRequester::Owner))
    }

    /// Whether this transaction uses the pool `pool_id`, and has not ended.
    pub(super) fn is_open_in(&self, pool_id: u64) -> bool {
        self.buffer.pool_id == pool_id && self.buffer.lock(self.unit_id).is_ok()
    }

    /// The `Tx` for a scope or template that joins this transaction. Fails unless `pool_id` is the pool that it uses.
    pub(crate) fn join(self, pool_id: u64) -> Result<Self, Error> {
        if self.buffer.pool_id == pool_id {
            return Ok(Self { is_participant: true, ..self });
        }
        let message = "the current transaction belongs to another producer factory, so this cannot join it: \
            use the same factory, or start an independent transaction";
        Err(Error::new(ErrorKind::Conflict, message))
    }
}

impl fmt::Debug for Tx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx").field("grouped", &self.buffer.is_grouped()).finish_non_exhaustive()
    }
}
