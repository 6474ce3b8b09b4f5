CREATE TABLE IF NOT EXISTS kafka_tx_schema (version BIGINT PRIMARY KEY) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS kafka_tx_journal_floors (
    consumer_group VARBINARY(255) NOT NULL,
    topic VARBINARY(255) NOT NULL,
    topic_partition BIGINT NOT NULL,
    floor_offset BIGINT NOT NULL,
    PRIMARY KEY (consumer_group, topic, topic_partition)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

CREATE TABLE IF NOT EXISTS kafka_tx_journal (
    consumer_group VARBINARY(255) NOT NULL,
    topic VARBINARY(255) NOT NULL,
    topic_partition BIGINT NOT NULL,
    record_offset BIGINT NOT NULL,
    fingerprint BIGINT NOT NULL,
    sends LONGBLOB NOT NULL,
    PRIMARY KEY (consumer_group, topic, topic_partition, record_offset)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

CREATE TABLE IF NOT EXISTS kafka_tx_outbox (
    id BIGINT AUTO_INCREMENT PRIMARY KEY,
    topic TEXT NOT NULL,
    record LONGBLOB NOT NULL,
    batch BIGINT,
    parked TEXT
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

CREATE TABLE IF NOT EXISTS kafka_tx_relay (
    id BIGINT PRIMARY KEY,
    name TEXT NOT NULL,
    outbox TEXT NOT NULL,
    last_batch BIGINT NOT NULL,
    holder BIGINT NOT NULL,
    lease_until BIGINT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

INSERT INTO kafka_tx_schema VALUES (1) ON DUPLICATE KEY UPDATE version = 1;
