//! Large values as parts that are stored once, so that a checkpoint costs what changed.
//!
//! A large string is one part. Any other large value is [taken apart](Value::taken_apart) into a list, and is a part that
//! names the chunks of that list. Those names are themselves an array, chunked again if it is long. Values are immutable
//! and shared, so what has not changed is recognised by its address, without reading it. A part holds its value, which
//! keeps that address from being used again, and holds the parts that it names. So reference counts tell which parts no
//! snapshot needs any longer.

use std::sync::{Arc, Weak, mpsc};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::expr::value::{Shape, Value};

/// From this size a value is a part, and a chunk is full.
const LARGE: usize = 4 << 10;
/// What a reference to a part weighs in a chunk.
const REFERENCE: usize = 32;
const SHORT_INDEX: usize = 8;
/// An index has small chunks, because a change to any item changes one of them.
const INDEX_CHUNK: usize = 16 * size_of::<Value>();
/// The number of the instance's input, which the store already has.
const INPUT: u64 = 0;

/// Values, some of which are given as the numbers of parts.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Items {
    values: Vec<Value>,
    /// Which of them are such numbers.
    references: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
enum Part {
    /// A string, or a number with very many digits.
    Text(Value),
    /// The ends of the list are here, because they change most.
    Chunked {
        shape: Shape,
        head: Items,
        chunks: Items,
        tail: Items,
    },
    Chunk(Items),
    /// Only in format 1: an array or an object.
    List {
        is_object: bool,
        head: Items,
        chunks: Items,
        tail: Items,
    },
    /// Only in format 1: an array, as the array of its blocks and then the array of its other items.
    Pieces(Items, Items),
}

/// A part that is stored.
struct Kept {
    number: u64,
    /// Its value, or a chunk's items.
    values: Vec<Value>,
    _named: Vec<Arc<Kept>>,
    freed: mpsc::Sender<u64>,
}

impl Drop for Kept {
    fn drop(&mut self) {
        _ = self.freed.send(self.number);
    }
}

/// Values with one identity are the same, down to the order of their keys and the spelling of their numbers.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Address(usize),
    Int(i128),
    Bits(u64),
    Word(Option<bool>),
}

fn identity(value: &Value) -> Identity {
    match value {
        Value::Null => Identity::Word(None),
        Value::Bool(flag) => Identity::Word(Some(*flag)),
        Value::Number(number) if number.as_literal().is_none() => {
            number.as_int().map_or(Identity::Bits(number.as_f64().to_bits()), Identity::Int)
        }
        shared => Identity::Address(shared.address().unwrap_or_default()),
    }
}

/// The parts that the store holds for one instance, as of its last snapshot.
pub struct Ledger {
    roots: Vec<Arc<Kept>>,
    values: HashMap<Identity, Weak<Kept>>,
    /// By their first items.
    chunks: HashMap<Identity, Vec<Weak<Kept>>>,
    indexes: HashMap<Vec<u64>, Weak<Kept>>,
    /// How many parts have gone since the maps were last cleared of them.
    stale: usize,
    last: u64,
    freed: (mpsc::Sender<u64>, mpsc::Receiver<u64>),
    added: Vec<(u64, Vec<u8>)>,
}

/// Knows of none.
impl Default for Ledger {
    fn default() -> Self {
        let (roots, values, chunks, indexes, added) = Default::default();
        Self { roots, values, chunks, indexes, stale: 0, last: INPUT, freed: mpsc::channel(), added }
    }
}

pub(super) struct Written {
    pub items: Items,
    pub added: Vec<(u64, Vec<u8>)>,
    pub dropped: Vec<u64>,
}

impl Ledger {
    pub(super) fn write(&mut self, values: &[Value], input: &Value) -> Written {
        let mut roots = Vec::new();
        let items = self.items(values, input, &mut roots);
        self.roots = roots;
        let dropped: Vec<u64> = self.freed.1.try_iter().collect();
        self.stale += dropped.len();
        if self.stale > (self.values.len() + self.chunks.len()) / 2 {
            self.stale = 0;
            self.values.retain(|_, kept| kept.strong_count() > 0);
            self.indexes.retain(|_, kept| kept.strong_count() > 0);
            self.chunks.values_mut().for_each(|chunks| chunks.retain(|kept| kept.strong_count() > 0));
            self.chunks.retain(|_, chunks| !chunks.is_empty());
        }
        Written { items, added: std::mem::take(&mut self.added), dropped }
    }

    fn items(&mut self, values: &[Value], input: &Value, named: &mut Vec<Arc<Kept>>) -> Items {
        let mut items = Items::default();
        for (at, value) in values.iter().enumerate() {
            let is_input = value.address().is_some() && value.address() == input.address();
            if !is_input && value.size() < LARGE {
                items.values.push(value.clone());
                continue;
            }
            let kept = (!is_input).then(|| self.value(value, input));
            items.values.push(kept.as_ref().map_or(INPUT, |kept| kept.number).into());
            items.references.push(at);
            named.extend(kept);
        }
        items
    }

    fn value(&mut self, value: &Value, input: &Value) -> Arc<Kept> {
        if let Some(kept) = self.values.get(&identity(value)).and_then(Weak::upgrade) {
            return kept;
        }
        let mut named = Vec::new();
        let part = match value.taken_apart() {
            Some((shape, values)) => self.list(&values, shape, LARGE, input, &mut named),
            None => Part::Text(value.clone()),
        };
        self.add(&part, vec![value.clone()], named)
    }

    /// Looks for known chunks at every place, so that items may come and go at either end or in the middle.
    fn list(&mut self, all: &[Value], shape: Shape, full: usize, input: &Value, named: &mut Vec<Arc<Kept>>) -> Part {
        let (mut head, mut chunks) = (&all[..0], Vec::new());
        let (mut from, mut at, mut weight) = (0, 0, 0);
        while let Some(item) = all.get(at) {
            let known = self.chunk_at(&all[at..]);
            if known.is_none() {
                (at, weight) = (at + 1, weight + if item.size() < LARGE { item.size() } else { REFERENCE });
            }
            if known.is_some() && from == 0 {
                head = &all[..at];
            } else if from < at && (known.is_some() || weight >= full) {
                let mut named = Vec::new();
                let part = Part::Chunk(self.items(&all[from..at], input, &mut named));
                chunks.push(self.add(&part, all[from..at].to_vec(), named));
            } else if known.is_none() {
                continue;
            }
            at += known.as_ref().map_or(0, |known| known.values.len());
            chunks.extend(known);
            (from, weight) = (at, 0);
        }
        let numbers = chunks.iter().map(|chunk| chunk.number).collect();
        named.extend(chunks);
        let chunks = self.index(numbers, input, named);
        let [head, tail] = [head, &all[from..]].map(|values| self.items(values, input, named));
        Part::Chunked { shape, head, chunks, tail }
    }

    /// The numbers of a list's chunks. They change less often than its ends, so many of them are a part of their own.
    fn index(&mut self, numbers: Vec<u64>, input: &Value, named: &mut Vec<Arc<Kept>>) -> Items {
        let values = || Vec::from_iter(numbers.iter().map(|number| Value::from(*number)));
        if numbers.len() <= SHORT_INDEX {
            return Items { values: vec![Value::array(values())], references: Vec::new() };
        }
        let known = self.indexes.get(&numbers).and_then(Weak::upgrade);
        let kept = known.unwrap_or_else(|| {
            let (values, mut named) = (values(), Vec::new());
            let part = self.list(&values, Shape::Array, INDEX_CHUNK, input, &mut named);
            self.add(&part, vec![Value::array(values)], named)
        });
        self.indexes.insert(numbers, Arc::downgrade(&kept));
        let items = Items { values: vec![kept.number.into()], references: vec![0] };
        named.push(kept);
        items
    }

    fn chunk_at(&self, rest: &[Value]) -> Option<Arc<Kept>> {
        let begins = |chunk: &Arc<Kept>| {
            chunk.values.len() <= rest.len() && chunk.values.iter().zip(rest).all(|(a, b)| identity(a) == identity(b))
        };
        self.chunks.get(&identity(rest.first()?))?.iter().filter_map(Weak::upgrade).find(begins)
    }

    /// A part gets its number after those that it names.
    fn add(&mut self, part: &Part, values: Vec<Value>, named: Vec<Arc<Kept>>) -> Arc<Kept> {
        self.last += 1;
        self.added.push((self.last, rmp_serde::to_vec(part).expect("plain data always encodes into memory")));
        self.keep(self.last, matches!(part, Part::Chunk(_)), values, named)
    }

    fn keep(&mut self, number: u64, is_chunk: bool, values: Vec<Value>, named: Vec<Arc<Kept>>) -> Arc<Kept> {
        let kept = Arc::new(Kept { number, values, _named: named, freed: self.freed.0.clone() });
        match kept.values.first().map(identity) {
            Some(first) if is_chunk => self.chunks.entry(first).or_default().push(Arc::downgrade(&kept)),
            Some(whole) => _ = self.values.insert(whole, Arc::downgrade(&kept)),
            None => {}
        }
        kept
    }

    /// `None` if a part is missing or damaged. They must be in the order of their numbers.
    pub(super) fn read(items: Items, parts: &[(u64, Vec<u8>)], input: &Value) -> Option<(Self, Vec<Value>)> {
        let (mut ledger, mut read) = (Self::default(), HashMap::default());
        for (number, bytes) in parts {
            let (part, mut named) = (rmp_serde::from_slice(bytes).ok()?, Vec::new());
            let is_chunk = matches!(part, Part::Chunk(_));
            let values = match part {
                Part::Text(text) => vec![text],
                Part::Chunk(items) => resolve(items, &read, input, &mut named)?,
                Part::Pieces(blocks, rest) => {
                    let [blocks, rest] = [blocks, rest].map(|it| resolve(it, &read, input, &mut named)?.pop());
                    let blocks = blocks?.as_array()?.iter().cloned().chain([rest?]).collect();
                    vec![Value::put_together(Shape::Blocks, blocks)?]
                }
                Part::List { is_object, head, chunks, tail } => {
                    let shape = if is_object { Shape::Object } else { Shape::Array };
                    vec![Value::put_together(shape, join([head, chunks, tail], &read, input, &mut named)?)?]
                }
                Part::Chunked { shape, head, chunks, tail } => {
                    vec![Value::put_together(shape, join([head, chunks, tail], &read, input, &mut named)?)?]
                }
            };
            ledger.last = *number;
            read.insert(*number, ledger.keep(*number, is_chunk, values, named));
        }
        let values = resolve(items, &read, input, &mut ledger.roots)?;
        Some((ledger, values))
    }
}

fn find(number: &Value, read: &HashMap<u64, Arc<Kept>>) -> Option<Arc<Kept>> {
    read.get(&number.as_number()?.as_int()?.try_into().ok()?).cloned()
}

fn resolve(
    items: Items,
    read: &HashMap<u64, Arc<Kept>>,
    input: &Value,
    named: &mut Vec<Arc<Kept>>,
) -> Option<Vec<Value>> {
    let Items { mut values, references } = items;
    for at in references {
        let value = values.get_mut(at)?;
        if *value == INPUT.into() {
            *value = input.clone();
        } else {
            let kept = find(value, read)?;
            *value = kept.values.first()?.clone();
            named.push(kept);
        }
    }
    Some(values)
}

/// The whole of a chunked list.
fn join(
    [head, chunks, tail]: [Items; 3],
    read: &HashMap<u64, Arc<Kept>>,
    input: &Value,
    named: &mut Vec<Arc<Kept>>,
) -> Option<Vec<Value>> {
    let mut all = resolve(head, read, input, named)?;
    for number in resolve(chunks, read, input, named)?.first()?.as_array()? {
        let chunk = find(number, read)?;
        all.extend(chunk.values.iter().cloned());
        named.push(chunk);
    }
    all.extend(resolve(tail, read, input, named)?);
    Some(all)
}
