//! The demo's input.

use kafka_tx_test::Message;
use serde::{Deserialize, Serialize};

pub(crate) const COUNT: usize = 100_000;

/// Spreads them out, so that each of the worker's lives meets some.
const MALFORMED_EVERY: u64 = 12_500;

#[derive(Deserialize, Serialize)]
pub(crate) struct Order {
    pub(crate) id: u64,
    pub(crate) customer: String,
    pub(crate) quantity: u32,
    pub(crate) unit_price_cents: u64,
}

pub(crate) fn all() -> impl Iterator<Item = Message> {
    (0..).take(COUNT).map(|id| if id % MALFORMED_EVERY == MALFORMED_EVERY / 2 { malformed(id) } else { order(id) })
}

fn order(id: u64) -> Message {
    let mut random = fastrand::Rng::with_seed(id);
    let order = Order {
        id,
        customer: format!("customer-{}", random.u32(..1000)),
        quantity: random.u32(1..10),
        unit_price_cents: random.u64(100..50_000),
    };
    Message::new(serde_json::to_vec(&order).expect("an order is valid JSON")).with_key(order.customer)
}

fn malformed(id: u64) -> Message {
    let message = match id / MALFORMED_EVERY % 4 {
        0 => Message::new(r#"{"id": 7, "customer": "cut sh"#),
        1 => Message::new(b"{\"id\": 7, \"customer\": \"\xff\xfe\", \"quantity\": 1, \"unit_price_cents\": 1}"),
        2 => Message::default(), // A tombstone.
        _ => Message::new(r#"{"id": "seven", "items": []}"#),
    };
    message.with_key(format!("malformed-{id}"))
}
