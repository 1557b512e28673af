//! The tokens that start a text.

use yada::DoubleArray;
use yada::builder::DoubleArrayBuilder;

pub struct Trie(Option<DoubleArray<Vec<u8>>>);

impl Trie {
    /// Of tokens spelled alike, the last one counts. `None` if one has a NUL.
    pub fn new<'a>(tokens: impl Iterator<Item = (&'a str, u32)>) -> Option<Self> {
        let tokens: std::collections::BTreeMap<_, _> = tokens.filter(|(token, _)| !token.is_empty()).collect();
        if tokens.keys().any(|token| token.contains('\0')) {
            return None;
        }
        let build =
            || DoubleArray::new(DoubleArrayBuilder::build(&Vec::from_iter(tokens.iter().map(|(t, id)| (t, *id))))?);
        (!tokens.is_empty()).then(build).transpose().ok().map(Self)
    }

    /// Calls `each` with their ids and lengths, shortest first.
    #[inline(always)]
    pub fn prefixes(&self, text: &[u8], mut each: impl FnMut(u32, usize)) {
        for (id, len) in self.0.iter().flat_map(|array| array.common_prefix_search(text)) {
            // The array takes NUL for a label of its unused cells.
            if text[..len].contains(&0) {
                break;
            }
            each(id, len);
        }
    }
}
