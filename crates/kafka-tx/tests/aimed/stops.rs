//! A stop's time runs out while a commit is on its way.

use futures_util::future::join_all;
use kafka_tx::*;
use kafka_tx_test::Api;

use crate::proxied_rig::*;
use crate::rig::*;

#[tokio::test]
async fn a_hook_gets_an_unknown_outcome_if_the_stop_does_not_wait_for_the_commit() {
    join_all(MODES.map(async |mode| {
        let proxied = ProxiedRig::new().await;
        let rig = proxied.rig;
        let listener =
            rig.listener_on(&proxied.connect(default_timeouts).await).commit_mode(mode).stop_timeout(millis(100));
        // Without the crash guard, the first commit is that of the record.
        let listener = listener.crash_guard(None).run(move |value: String, tx: Tx| async move {
            tx.send(&rig.output, Null, &value)?;
            tx.after_completion(
                move |completion| async move { _ = rig.record_call(&format!("{:?}", completion.outcome)) },
            )
        });
        proxied.write_input(["a"]).await;
        let unanswered = proxied.proxy.on(Api::EndTxn).hold_reply();
        let listener = listener.start().await.unwrap();
        unanswered.fired().await;
        listener.stop().await.unwrap();
        assert_eq!(proxied.calls(), ["Unknown"], "{mode:?}");
        assert_eq!(proxied.committed_values(&proxied.output).await, ["a"]);
    }))
    .await;
}
