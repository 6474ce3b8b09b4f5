//! The driver's part in a seek that the user has asked for: it finds the new offsets, and commits them.

use std::sync::Arc;

use super::Driver;
use crate::error::{Error, ErrorKind};
use crate::listener::cluster::PlannedMove;
use crate::listener::driver_event::{DriverEvent, SeekRequest};
use crate::listener::engine::MoveId;
use crate::listener::event::{ListenerEvent, ResetCause};
use crate::listener::seek::{MovedOffset, SeekTo};

impl Driver {
    pub(super) fn on_seek_requested(&mut self, request: SeekRequest) {
        let id = self.engine.request_move(request.partitions.clone());
        self.seeks.insert(id, request);
    }

    pub(super) fn cancel_move(&mut self, id: MoveId) {
        let Some(SeekRequest { reply, .. }) = self.seeks.remove(&id) else { return };
        let message = "a rebalance or a stop has taken one of the partitions away, so no offset has been moved. Seek \
                       again on the instance that has them now";
        let _ = reply.send(Err(Error::new(ErrorKind::Rebalanced, message)));
    }

    /// The offsets are looked up only now that the partitions have been drained. An end that was looked up earlier could
    /// lie before records that have been handled since.
    pub(super) fn move_offsets(&mut self, id: MoveId) {
        let Some(SeekRequest { partitions, to, reply }) = self.seeks.remove(&id) else { return };
        let plan = self.member.plan_move(partitions, to);
        let context = Arc::clone(&self.context);
        let commit = async move {
            let PlannedMove { moves, offsets } = plan.await?;
            if let Some(journal) = &context.journal {
                for moved in &moves {
                    journal.check_move(&moved.partition, moved.from.unwrap_or(0), moved.to).await?;
                }
            }
            context.producer.commit(Vec::new(), offsets, None).await.map_err(|failure| failure.error)?;
            Ok(moves)
        };
        self.spawn_request(commit, |result: Result<Vec<MovedOffset>, Error>| {
            let moves = result.clone().unwrap_or_default();
            let _ = reply.send(result);
            DriverEvent::MoveFinished(moves)
        });
    }

    pub(super) fn on_move_finished(&mut self, moves: Vec<MovedOffset>) {
        for MovedOffset { partition, to, .. } in moves {
            self.publisher.publish(&ListenerEvent::PositionReset { partition, offset: to, cause: ResetCause::Seek });
        }
        self.engine.on_move_finished();
    }

    pub(super) fn check_seek(&self, SeekRequest { partitions, to, reply }: SeekRequest<()>) {
        let offsets = self.member.find_offsets(partitions.clone(), to);
        // The end is never a step back, although records that are handled meanwhile could make it look like one.
        let journal = self.context.journal.clone().filter(|_| to != SeekTo::End);
        let check = async move {
            for (partition, offset) in partitions.iter().zip(offsets.await?) {
                if let Some(journal) = &journal {
                    // The group's offset is still moving, so only the journal's floor is compared here.
                    journal.check_move(partition, offset, offset).await?;
                }
            }
            Ok(())
        };
        tokio::spawn(async move { reply.send(check.await) });
    }
}
