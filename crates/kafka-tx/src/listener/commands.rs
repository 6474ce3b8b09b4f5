//! The commands of the `kafka-tx` tool that a stall or a line of the log recommends, ready to be pasted into a shell.

use crate::record::TopicPartition;

pub(super) fn skip(group: &str, partition: &TopicPartition, offset: i64) -> String {
    format!("stop the group and run `kafka-tx skip {} --offset {offset}`", arguments(group, partition))
}

/// `destination` is the flag that says where to.
pub(super) fn seek(group: &str, partition: &TopicPartition, destination: &str) -> String {
    format!("stop the group and run `kafka-tx seek {} {destination}`", arguments(group, partition))
}

fn arguments(group: &str, partition: &TopicPartition) -> String {
    // This fails only for a NUL, which no group's name has.
    let group = shlex::try_quote(group).unwrap_or_default();
    format!("{} --partition {} --group {group}", partition.topic(), partition.partition())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_s_name_stays_one_argument() {
        let command = skip("a b; rm $HOME", &TopicPartition::new("orders", 3), 7);
        assert!(
            command.ends_with("`kafka-tx skip orders --partition 3 --group 'a b; rm $HOME' --offset 7`"),
            "{command}"
        );
    }
}
