CREATE TABLE IF NOT EXISTS kafka_tx_schema (version BIGINT PRIMARY KEY);

CREATE TABLE IF NOT EXISTS kafka_tx_journal_floors (
    consumer_group TEXT COLLATE "C" NOT NULL,
    topic TEXT COLLATE "C" NOT NULL,
    topic_partition BIGINT NOT NULL,
    floor_offset BIGINT NOT NULL,
    PRIMARY KEY (consumer_group, topic, topic_partition)
);

CREATE TABLE IF NOT EXISTS kafka_tx_journal (
    consumer_group TEXT COLLATE "C" NOT NULL,
    topic TEXT COLLATE "C" NOT NULL,
    topic_partition BIGINT NOT NULL,
    record_offset BIGINT NOT NULL,
    fingerprint BIGINT NOT NULL,
    sends BYTEA NOT NULL,
    PRIMARY KEY (consumer_group, topic, topic_partition, record_offset)
);

CREATE TABLE IF NOT EXISTS kafka_tx_outbox (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic TEXT NOT NULL,
    record BYTEA NOT NULL,
    batch BIGINT,
    parked TEXT
);

CREATE TABLE IF NOT EXISTS kafka_tx_relay (
    id BIGINT PRIMARY KEY,
    name TEXT NOT NULL,
    outbox TEXT NOT NULL,
    last_batch BIGINT NOT NULL,
    holder BIGINT NOT NULL,
    lease_until BIGINT NOT NULL
);

INSERT INTO kafka_tx_schema VALUES (1) ON CONFLICT DO NOTHING;
