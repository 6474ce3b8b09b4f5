//! Works out which dead letter stands for a record that an operator skips.

use super::cluster::Cluster;
use crate::error::Error;
use crate::record::{EncodedRecord, Record};
use crate::recovery::{DEAD_LETTER_SUFFIX, Letter, letters_for_skipped};

/// The dead letter for a skipped record, in the forms to try in turn if its topic refuses it as too large.
#[derive(Debug)]
pub struct SkippedLetter {
    pub topic: String,
    pub full: EncodedRecord,
    pub without_error: EncodedRecord,
    pub without_added_headers: EncodedRecord,
}

impl Cluster {
    /// The dead letter that a listener would write for `record`, which it has read in `group`, after an error with this
    /// `message`. It goes to `destination` if that is given. Otherwise a record that is a dead letter already gets none.
    pub fn letter_for_skipped(
        &self,
        record: &Record,
        group: &str,
        destination: Option<&str>,
        message: &str,
    ) -> Result<Option<SkippedLetter>, Error> {
        if destination.is_none() && record.topic().ends_with(DEAD_LETTER_SUFFIX) {
            return Ok(None);
        }
        let suffix = self.retry_suffix_of(record, group)?;
        let main_group = suffix.and_then(|suffix| group.strip_suffix(suffix)).unwrap_or(group);
        let is_in_chain = self.service.listener.retry_topics.is_some();
        let identity = self.identity(main_group, suffix.or(is_in_chain.then_some("")));
        let main_topic = identity.main_topic(record);
        let topic = destination.map_or_else(|| format!("{main_topic}{DEAD_LETTER_SUFFIX}"), str::to_owned);
        if topic == record.topic() || topic == main_topic {
            return Err(Error::config(format!("the record would go back to {topic:?}: choose a dead-letter topic")));
        }
        let [full, without_error, without_added_headers] = letters_for_skipped(record, identity, &topic, message);
        Ok(Some(SkippedLetter { topic, full, without_error, without_added_headers }))
    }

    /// What the record's topic adds to the name of its main topic, if it is a retry topic.
    fn retry_suffix_of<'a>(&self, record: &'a Record, group: &str) -> Result<Option<&'a str>, Error> {
        let (topic, existing) = (record.topic(), self.topic_names()?);
        // A topic with dead letters of its own is some listener's main topic, whatever its name looks like.
        if topic.ends_with(DEAD_LETTER_SUFFIX) || existing.contains(&format!("{topic}{DEAD_LETTER_SUFFIX}")) {
            return Ok(None);
        }
        // A suffix that is set in the service's code is not in its settings, but shows in the name of a retry group.
        let of_group = || {
            let suffix = topic.strip_prefix(Letter::new(record).origin_topic()?)?;
            (!suffix.is_empty() && group.ends_with(suffix)).then_some(suffix)
        };
        Ok(existing.iter().find_map(|main_topic| self.failure_suffix(topic, main_topic)).or_else(of_group))
    }
}
