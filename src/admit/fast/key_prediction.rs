//! Remembers the text that led to each value in earlier lines, such as `,"time":`. Emitters repeat
//! their key order, and the same bytes need not be parsed again.
//!
//! This admits nothing more than parsing would. A text is learned only after the parser has read it
//! as a known key. It is used only if the line has the very same bytes at the same point of the
//! grammar and in the same object, where the parser would find the same key. The text is only
//! punctuation and a name from the policy, and the value after it is read and checked as usual.

use super::bytes::equal;
use crate::admit::key_tree::KeyId;

/// A longer text is not remembered, since a pod chooses how much white space it has.
const LONGEST_TEXT: usize = 256;

/// A prediction that failed is replaced on only one line in this many. Where the order of keys
/// never repeats, learning it on every line would be a waste.
const RELEARN_EVERY: u64 = 8;

/// A point in an object at which a key may come: its start, or after the value of a known key.
#[derive(Clone, Copy)]
pub struct PredictionSlot(usize);

impl PredictionSlot {
    /// The point before an object's opening brace.
    #[inline(always)]
    pub fn start_of(object: KeyId) -> Self {
        Self(2 * object)
    }

    /// The point after the value of `key`, which was met at `slot`. An unknown key is `None`.
    ///
    /// An unknown key has no slot of its own, so the last known key's is used again. The start of
    /// the object can't be, because its text begins with a brace and a comma must come next.
    #[inline(always)]
    pub fn following(slot: Option<Self>, key: Option<KeyId>) -> Option<Self> {
        match key {
            Some(key) => Some(Self(2 * key + 1)),
            None => slot.filter(|slot| !slot.is_start_of_object()),
        }
    }

    #[inline(always)]
    fn is_start_of_object(self) -> bool {
        self.0.is_multiple_of(2)
    }
}

/// The key that came at one slot, and how it was written.
#[derive(Clone, Default)]
pub struct KeyPrediction {
    /// Everything from the slot up to the key's value. It is empty until a key has been learned.
    text: Vec<u8>,
    key: KeyId,
}

impl KeyPrediction {
    /// The key that the text spells.
    #[inline(always)]
    pub fn key(&self) -> KeyId {
        self.key
    }

    /// How many bytes lie between the slot and the key's value.
    #[inline(always)]
    pub fn text_len(&self) -> usize {
        self.text.len()
    }
}

/// The predictions for one gate.
pub struct KeyPredictions {
    /// Two for each known key, indexed by [`PredictionSlot`].
    slots: Vec<KeyPrediction>,
}

impl KeyPredictions {
    /// No predictions yet, for a gate with this many known keys.
    pub fn new(key_count: usize) -> Self {
        Self {
            slots: vec![KeyPrediction::default(); 2 * key_count],
        }
    }

    /// The slot's prediction, if the rest of the line starts with its text.
    #[inline(always)]
    pub fn matching(&self, slot: PredictionSlot, rest: &[u8]) -> Option<&KeyPrediction> {
        let prediction = &self.slots[slot.0];
        if prediction.text.is_empty() {
            return None;
        }
        let written = rest.get(..prediction.text.len())?;
        equal(written, &prediction.text).then_some(prediction)
    }

    /// Offers `text`, which the parser has just read at `slot` as leading to the value of `key`.
    #[inline]
    pub fn learn(&mut self, slot: PredictionSlot, key: KeyId, text: &[u8], line_number: u64) {
        if text.len() > LONGEST_TEXT {
            return;
        }
        let prediction = &mut self.slots[slot.0];
        if line_number.is_multiple_of(RELEARN_EVERY) || prediction.text.is_empty() {
            prediction.key = key;
            text.clone_into(&mut prediction.text);
        }
    }
}
