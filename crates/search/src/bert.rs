//! BERT's forward pass, as sentence models use it. The weights stay in their file, so that of the large table of
//! words only the rows in use take memory.

use std::{collections::HashMap, fs::File, ops::Range, path::Path};

use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

use crate::matrix::{Matrix, dot};

pub(crate) type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Deserialize)]
struct Config {
    model_type: String,
    hidden_act: String,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    layer_norm_eps: f32,
}

pub(crate) struct Bert {
    config: Config,
    file: Mmap,
    tensors: HashMap<String, Range<usize>>,
}

/// With Abramowitz and Stegun's 7.1.28 for the error function: it is right to 3e-7, and needs no `exp`.
fn gelu(x: f32) -> f32 {
    let z = x.abs() * std::f32::consts::FRAC_1_SQRT_2;
    let terms = [4.30638e-5, 2.765672e-4, 1.520143e-4, 9.270527e-3, 4.228201e-2, 7.052308e-2, 1.0];
    let erf = 1.0 - terms.iter().fold(0.0, |sum, term| sum * z + term).recip().powi(16);
    0.5 * (x + x.abs() * erf)
}

fn softmax(row: &mut [f32]) {
    let most = row.iter().copied().fold(f32::MIN, f32::max);
    row.iter_mut().for_each(|x| *x = (*x - most).exp());
    let scale = row.iter().sum::<f32>().recip();
    row.iter_mut().for_each(|x| *x *= scale);
}

fn add(sum: &mut [f32], more: &[f32]) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

impl Bert {
    #[allow(unsafe_code, reason = "it maps the weights")]
    pub fn load(folder: &Path) -> Fallible<Self> {
        let config: Config = serde_json::from_slice(&std::fs::read(folder.join("config.json"))?)?;
        if config.model_type != "bert"
            || config.hidden_act != "gelu"
            || config.hidden_size.checked_rem(config.num_attention_heads) != Some(0)
        {
            return Err("only BERT models such as all-MiniLM-L6-v2 can be run".into());
        }
        // SAFETY: the file is only read, and a download replaces it by renaming, which leaves a mapping as it was.
        let file = unsafe { Mmap::map(&File::open(folder.join("model.safetensors"))?)? };
        let (header, metadata) = SafeTensors::read_metadata(&file)?;
        let floats = metadata.tensors().into_iter().filter(|(_, info)| info.dtype == Dtype::F32);
        let tensors = floats.map(|(name, info)| {
            (
                name.trim_start_matches("bert.").to_owned(),
                8 + header + info.data_offsets.0..8 + header + info.data_offsets.1,
            )
        });
        Ok(Bert { config, tensors: tensors.collect(), file })
    }

    /// Tells these weights from others, without reading them all.
    pub fn sample(&self) -> impl Iterator<Item = u8> {
        self.file.iter().rev().step_by(4099).take(1024).copied()
    }

    /// The tensor `NAME.PART`, which must have `length` elements if that is given.
    fn tensor(&self, name: &str, part: &str, length: Option<usize>) -> Fallible<&[f32]> {
        let bytes = self.tensors.get(&format!("{name}.{part}")).map(|range| &self.file[range.clone()]);
        let floats = bytes
            .and_then(|bytes| bytemuck::try_cast_slice(bytes).ok())
            .filter(|it| length.is_none_or(|length| it.len() == length));
        Ok(floats.ok_or_else(|| format!("{name}.{part} is missing, or is not 32-bit floats in the right shape"))?)
    }

    fn linear(&self, name: &str, input: &[f32], from: usize, to: usize) -> Fallible<Vec<f32>> {
        let (rows, weights) = (input.len() / from, self.tensor(name, "weight", Some(from * to))?);
        let mut output = self.tensor(name, "bias", Some(to))?.repeat(rows);
        Matrix::new(input, rows, from, from).multiply(
            Matrix::new(weights, to, from, from).transposed(),
            1.0,
            &mut output,
            to,
        );
        Ok(output)
    }

    fn normalize(&self, name: &str, states: &mut [f32]) -> Fallible<()> {
        let (width, name) = (self.config.hidden_size, format!("{name}.LayerNorm"));
        let (weights, biases, ones) =
            (self.tensor(&name, "weight", Some(width))?, self.tensor(&name, "bias", Some(width))?, vec![1.0; width]);
        for row in states.chunks_mut(width) {
            let mean = dot(row, &ones) / width as f32;
            row.iter_mut().for_each(|x| *x -= mean);
            let scale = (dot(row, row) / width as f32 + self.config.layer_norm_eps).sqrt().recip();
            row.iter_mut().zip(weights).zip(biases).for_each(|((x, weight), bias)| *x = *x * scale * weight + bias);
        }
        Ok(())
    }

    /// The rows of several texts lie one after another, and each attends only to its own.
    fn attend(&self, name: &str, states: &[f32], texts: &[Vec<u32>]) -> Fallible<Vec<f32>> {
        let (width, size) = (self.config.hidden_size, self.config.hidden_size / self.config.num_attention_heads);
        let project = |part| self.linear(&format!("{name}.attention.self.{part}"), states, width, width);
        let (projected, mut mixed, mut start) =
            ([project("query")?, project("key")?, project("value")?], vec![0.0; states.len()], 0);
        for length in texts.iter().map(Vec::len) {
            for head in (start..start + width).step_by(size) {
                let [queries, keys, values] =
                    projected.each_ref().map(|all| Matrix::new(&all[head..], length, size, width));
                let mut shares = vec![0.0; length * length];
                queries.multiply(keys.transposed(), (size as f32).sqrt().recip(), &mut shares, length);
                shares.chunks_mut(length).for_each(softmax);
                Matrix::new(&shares, length, length, length).multiply(values, 1.0, &mut mixed[head..], width);
            }
            start += length * width;
        }
        Ok(mixed)
    }

    fn embed(&self, texts: &[Vec<u32>]) -> Fallible<Vec<f32>> {
        let (width, mut states) = (self.config.hidden_size, Vec::new());
        let table = |kind| self.tensor(&format!("embeddings.{kind}_embeddings"), "weight", None);
        let tables = [table("word")?, table("position")?, table("token_type")?];
        for (position, token) in texts.iter().flat_map(|tokens| tokens.iter().enumerate()) {
            let mut state = vec![0.0; width];
            for (table, row) in tables.iter().zip([*token as usize, position, 0]) {
                add(&mut state, table.chunks(width).nth(row).ok_or("the tokenizer does not fit the weights")?);
            }
            states.extend(state);
        }
        self.normalize("embeddings", &mut states).map(|()| states)
    }

    /// For each text, the mean of its last states, scaled to length 1.
    pub fn vectors(&self, texts: &[Vec<u32>]) -> Fallible<Vec<Vec<f32>>> {
        let (width, inner, mut states) = (self.config.hidden_size, self.config.intermediate_size, self.embed(texts)?);
        for layer in (0..self.config.num_hidden_layers).map(|index| format!("encoder.layer.{index}")) {
            let finish = |name: String, input: Vec<f32>, from, states: &mut [f32]| {
                add(states, &self.linear(&format!("{name}.dense"), &input, from, width)?);
                self.normalize(&name, states)
            };
            finish(format!("{layer}.attention.output"), self.attend(&layer, &states, texts)?, width, &mut states)?;
            let mut wide = self.linear(&format!("{layer}.intermediate.dense"), &states, width, inner)?;
            wide.iter_mut().for_each(|x| *x = gelu(*x));
            finish(format!("{layer}.output"), wide, inner, &mut states)?;
        }
        let mut rows = states.chunks(width);
        let pool = |tokens: &Vec<u32>| {
            let mut sum = vec![0.0; width];
            rows.by_ref().take(tokens.len()).for_each(|row| add(&mut sum, row));
            let scale = dot(&sum, &sum).sqrt().recip();
            sum.into_iter().map(|x| x * scale).collect()
        };
        Ok(texts.iter().map(pool).collect())
    }
}
