//! A set of places in a dead-letter topic, with one bit for each. The ledger stores its blocks as they are.

use std::collections::BTreeMap;

const OFFSETS_PER_BLOCK: i64 = 4_096;

/// A letter's partition and offset.
pub(super) type Position = (i32, i64);
pub(super) type BlockBitmap = [u8; OFFSETS_PER_BLOCK as usize / 8];

#[derive(Default)]
pub(super) struct PositionSet {
    /// Each block, under its first position.
    pub(super) blocks: BTreeMap<Position, Box<BlockBitmap>>,
}

/// The first position of the block that covers a letter, and the letter's byte and bit mask in that block.
fn locate((partition, offset): Position) -> (Position, usize, u8) {
    let within = offset.rem_euclid(OFFSETS_PER_BLOCK);
    ((partition, offset - within), within as usize / 8, 1 << (within % 8))
}

impl PositionSet {
    pub(super) fn contains(&self, position: Position) -> bool {
        let (block, byte, bit) = locate(position);
        self.blocks.get(&block).is_some_and(|bits| bits[byte] & bit != 0)
    }

    /// Adds or removes a position. If that is a change, it returns the first position of the block.
    pub(super) fn set(&mut self, position: Position, is_member: bool) -> Option<Position> {
        let (block, byte, bit) = locate(position);
        (self.contains(position) != is_member).then(|| {
            self.blocks.entry(block).or_insert_with(|| Box::new([0; _]))[byte] ^= bit;
            block
        })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Position> {
        let positions_of =
            |&(partition, first): &Position| (0..OFFSETS_PER_BLOCK).map(move |it| (partition, first + it));
        self.blocks.keys().flat_map(positions_of).filter(|&position| self.contains(position))
    }
}
