//! Seeded runs of the engine.
