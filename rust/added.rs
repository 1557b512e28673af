//! Added tokens, with the ids and spellings that the Python backend gave them.

use foldhash::{HashMap, HashSet};
use tokenizers::models::wordlevel::WordLevel;
use tokenizers::{AddedToken, AddedVocabulary, NormalizedString, Normalizer, NormalizerWrapper};

use crate::Result;

#[derive(Clone, Debug)]
pub struct AddedSpec {
    pub id: u32,
    /// `special` is what the backend acts on: a token that was once special stays so.
    pub token: AddedToken,
    /// What `id_to_token` gives, which is the normalized form in some releases of tokenizers.
    pub shown: String,
}

pub struct Added {
    pub specs: Vec<AddedSpec>,
    /// The text that each token matches, with its index in `specs`.
    patterns: Vec<(String, usize)>,
    by_content: HashMap<String, u32>,
    by_id: HashMap<u32, usize>,
    /// The crate's matcher, without and with `split_special_tokens`.
    general: [AddedVocabulary; 2],
}

impl Added {
    pub fn new(specs: Vec<AddedSpec>, normalizer: Option<&NormalizerWrapper>) -> Result<Self> {
        let (mut patterns, mut seen) = (Vec::new(), HashSet::default());
        for (index, AddedSpec { token, .. }) in specs.iter().enumerate() {
            let pattern = match normalizer {
                Some(normalizer) if token.normalized => normalize(normalizer, &token.content)?,
                _ => token.content.clone(),
            };
            // The crate panics on an empty pattern, and picks among equal ones by hash order.
            if !pattern.is_empty() && seen.insert((pattern.clone(), token.normalized)) {
                patterns.push((pattern, index));
            }
        }
        // The crate takes a token's id from the model if it is there, so a stand-in dictates them.
        let ids = specs.iter().map(|spec| (spec.token.content.clone(), spec.id));
        let stand_in = WordLevel::builder().vocab(ids.clone().collect()).build()?;
        let mut matching = AddedVocabulary::new();
        matching.add_tokens(patterns.iter().map(|(_, index)| specs[*index].token.clone()), &stand_in, normalizer)?;
        let mut splitting = matching.clone();
        splitting.set_encode_special_tokens(true);
        let by_id = specs.iter().enumerate().map(|(index, spec)| (spec.id, index)).collect();
        Ok(Self { patterns, by_content: ids.collect(), by_id, general: [matching, splitting], specs })
    }

    pub fn patterns(&self) -> impl Iterator<Item = (&str, &AddedSpec)> {
        self.patterns.iter().map(|(pattern, index)| (pattern.as_str(), &self.specs[*index]))
    }

    pub fn general(&self, split_special_tokens: bool) -> &AddedVocabulary {
        &self.general[usize::from(split_special_tokens)]
    }

    pub fn id(&self, content: &str) -> Option<u32> {
        self.by_content.get(content).copied()
    }

    pub fn get(&self, id: u32) -> Option<&AddedSpec> {
        self.by_id.get(&id).map(|&index| &self.specs[index])
    }

    /// Whether `skip_special_tokens` drops a token. The crate goes by the spelling it shows.
    pub fn is_special(&self, shown: &str) -> bool {
        self.id(shown).and_then(|id| self.get(id)).is_some_and(|spec| spec.token.special)
    }
}

pub fn normalize(normalizer: &NormalizerWrapper, text: &str) -> Result<String> {
    let mut text = NormalizedString::from(text);
    normalizer.normalize(&mut text)?;
    Ok(text.get().to_owned())
}
