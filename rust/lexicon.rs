//! Every token of a tokenizer: the model's, and the added ones with the ids that the backend gave them.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tokenizers::AddedToken;

use crate::vocabulary::Vocabulary;

#[derive(Clone, Debug)]
pub struct Added {
    pub id: u32,
    /// `special` is what the backend acts on: a token that was once special stays so.
    pub token: AddedToken,
    /// What `id_to_token` gives, which is the normalized form in some releases of tokenizers.
    pub shown: String,
    /// The text that it matches.
    pub pattern: String,
}

pub struct Lexicon {
    pub vocabulary: Arc<Vocabulary>,
    /// In order of id. A change shares the tokens that it leaves alone.
    pub added: Vec<Arc<Added>>,
    by_content: HashMap<Arc<str>, u32>,
}

impl Lexicon {
    pub fn new(vocabulary: Arc<Vocabulary>) -> Self {
        Self { vocabulary, added: Vec::new(), by_content: HashMap::default() }
    }

    /// With these tokens too, each in the place of any that has its id.
    pub fn with(&self, tokens: impl Iterator<Item = Added>) -> Self {
        let (mut added, mut by_content) = (self.added.clone(), self.by_content.clone());
        for token in tokens {
            by_content.insert(token.token.content.as_str().into(), token.id);
            match added.binary_search_by_key(&token.id, |added| added.id) {
                Ok(at) => added[at] = Arc::new(token),
                Err(at) => added.insert(at, Arc::new(token)),
            }
        }
        Self { vocabulary: self.vocabulary.clone(), added, by_content }
    }

    /// The added tokens that can match, before or after normalizing. The crate panics on an empty pattern.
    pub fn matchable(&self, normalized: bool) -> impl Iterator<Item = &Arc<Added>> {
        self.added.iter().filter(move |added| added.token.normalized == normalized && !added.pattern.is_empty())
    }

    #[inline]
    pub fn added_by_id(&self, id: u32) -> Option<&Arc<Added>> {
        if self.added.first().is_none_or(|first| id < first.id) {
            return None;
        }
        self.added.binary_search_by_key(&id, |added| added.id).ok().map(|at| &self.added[at])
    }

    #[inline]
    pub fn id(&self, token: &str) -> Option<u32> {
        self.by_content.get(token).copied().or_else(|| self.vocabulary.id(token))
    }

    pub fn ids(&self, tokens: &[&str]) -> Vec<Option<u32>> {
        let mut ids = Vec::with_capacity(tokens.len());
        tokens.chunks(256).for_each(|tokens| ids.extend(self.vocabulary.ids(tokens)));
        for (id, &token) in ids.iter_mut().zip(tokens) {
            *id = self.by_content.get(token).copied().or(*id);
        }
        ids
    }

    #[inline]
    pub fn token(&self, id: u32) -> Option<&str> {
        match self.added_by_id(id) {
            Some(added) => Some(&added.shown),
            None => self.vocabulary.token(id),
        }
    }

    /// Whether `skip_special_tokens` drops a token. The crate goes by the spelling it shows.
    pub fn is_special(&self, shown: &str) -> bool {
        self.by_content.get(shown).and_then(|&id| self.added_by_id(id)).is_some_and(|added| added.token.special)
    }
}

/// The first token of each pattern. The crate picks among equal ones by hash order.
pub fn distinct<'a>(tokens: impl Iterator<Item = &'a Arc<Added>>) -> impl Iterator<Item = &'a Arc<Added>> {
    let mut seen = HashSet::default();
    tokens.filter(move |added| seen.insert(added.pattern.as_str()))
}
