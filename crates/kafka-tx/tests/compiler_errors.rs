//! What the compiler says to likely mistakes. `TRYBUILD=overwrite` renews the snapshots.

#[test]
fn likely_mistakes_get_helpful_errors() {
    trybuild::TestCases::new().compile_fail("tests/compile/*.rs");
}
