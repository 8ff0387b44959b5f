//! BM25F over a tool's fields, blended with the likeness of vectors.

use foldhash::HashMap;

use crate::words::{terms, words};

/// Of the name, the server, the description and the parameters.
const FIELD_WEIGHTS: [f32; 4] = [3.0, 1.0, 1.0, 0.3];
/// BM25's `k1` and `b`.
const SATURATION: f32 = 1.2;
const LENGTH_EFFECT: f32 = 0.75;
/// The most that words count for beside meaning.
const WORD_SHARE: f32 = 0.3;

/// What a tool is found by.
pub struct Document {
    /// The name of its server.
    pub server: String,
    /// Its own name, without the server's.
    pub name: String,
    /// What it says that it does.
    pub description: String,
    /// Their names and descriptions.
    pub parameters: String,
}

impl Document {
    /// The text whose vector stands for the tool.
    pub fn gist(&self) -> String {
        format!("{} {}: {}", words(&self.server).join(" "), words(&self.name).join(" "), self.description)
    }
}

/// For each term, the documents that have it and what it scores there.
pub struct Index {
    count: usize,
    postings: HashMap<String, Vec<(usize, f32)>>,
}

impl Index {
    /// Hits are places in `documents`.
    pub fn new(documents: &[Document]) -> Self {
        let fields: Vec<_> = documents
            .iter()
            .map(|it| [&it.name, &it.server, &it.description, &it.parameters].map(|text| words(text)))
            .collect();
        let mut known: HashMap<&str, Vec<String>> = HashMap::default();
        fields.iter().flatten().flatten().for_each(|word| _ = known.entry(word).or_insert_with(|| terms(word)));
        let fields: Vec<[Vec<&String>; 4]> = fields
            .iter()
            .map(|all| all.each_ref().map(|field| field.iter().flat_map(|word| &known[word]).collect()))
            .collect();

        let count = documents.len();
        let averages =
            [0, 1, 2, 3].map(|field| fields.iter().map(|all| all[field].len()).sum::<usize>() as f32 / count as f32);
        let mut postings: HashMap<&String, Vec<(usize, f32)>> = HashMap::default();
        for (place, all) in fields.iter().enumerate() {
            for ((field, weight), average) in all.iter().zip(FIELD_WEIGHTS).zip(averages) {
                let share = weight / (1.0 - LENGTH_EFFECT + LENGTH_EFFECT * field.len() as f32 / average);
                for term in field {
                    let list = postings.entry(term).or_default();
                    match list.last_mut() {
                        Some((last, frequency)) if *last == place => *frequency += share,
                        _ => list.push((place, share)),
                    }
                }
            }
        }
        let scored = postings.into_iter().map(|(term, mut list)| {
            let rarity = (1.0 + ((count - list.len()) as f32 + 0.5) / (list.len() as f32 + 0.5)).ln();
            list.iter_mut().for_each(|(_, it)| *it = rarity * *it / (SATURATION + *it));
            (term.clone(), list)
        });
        Index { count, postings: scored.collect() }
    }

    /// The best `limit` documents. `meaning` has the vector of the query, and one for each document. Without it, a
    /// document that shares no term with the query is no hit.
    pub fn search(&self, query: &str, meaning: Option<(&[f32], &[Vec<f32>])>, limit: usize) -> Vec<usize> {
        let mut wanted: Vec<_> = words(query).into_iter().flat_map(terms).collect();
        wanted.sort();
        wanted.dedup();
        let (mut scores, lists) = (vec![0.0; self.count], wanted.iter().filter_map(|term| self.postings.get(term)));
        lists.clone().flatten().for_each(|(place, score)| scores[*place] += score);
        if let Some((query, documents)) = meaning {
            // Words count for less when the catalogue knows few of them, as with a query in another language.
            let share = WORD_SHARE * lists.count() as f32 / wanted.len().max(1) as f32;
            let likeness: Vec<f32> = documents.iter().map(|vector| crate::matrix::dot(vector, query)).collect();
            let most = |values: &[f32]| values.iter().copied().fold(f32::MIN, f32::max);
            let least = likeness.iter().copied().fold(f32::MAX, f32::min);
            let (best, range) = (most(&scores).max(f32::EPSILON), (most(&likeness) - least).max(f32::EPSILON));
            for (score, likeness) in scores.iter_mut().zip(likeness) {
                *score = share * *score / best + (1.0 - share) * (likeness - least) / range;
            }
        }
        let mut hits: Vec<_> = (0..self.count).filter(|place| meaning.is_some() || scores[*place] > 0.0).collect();
        hits.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
        hits.truncate(limit);
        hits
    }
}
