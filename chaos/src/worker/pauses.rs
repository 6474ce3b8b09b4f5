//! Pauses a listener, its topic or one of its partitions now and then, as an operator would.

use std::time::Duration;

use kafka_tx::{Error, ListenerHandle};
use tokio::time::sleep;

use super::ModeContext;
use crate::faults::FaultKind;
use crate::workload::INPUT_PARTITIONS;

/// It returns only with an error.
pub(super) async fn pause_now_and_then(context: &ModeContext, listener: &ListenerHandle) -> Result<(), Error> {
    let config = &context.config;
    let mut random = fastrand::Rng::with_seed(config.seed ^ u64::from(config.incarnation) << 8 ^ context.mode as u64);
    let topic = context.mode.input_topic();
    loop {
        sleep(Duration::from_millis(random.u64(2_000..12_000))).await;
        match random.u8(..3) {
            0 => listener.pause(),
            1 => listener.pause_topic(&topic)?,
            _ => listener.pause_partition(&topic, random.i32(0..INPUT_PARTITIONS))?,
        }
        context.log_fault(FaultKind::Pause);
        sleep(Duration::from_millis(random.u64(..1_000))).await;
        listener.resume();
        listener.resume_topic(&topic)?;
    }
}
