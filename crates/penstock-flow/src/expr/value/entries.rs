//! Keys and their values, in the order of their first insertion.

use std::collections::HashMap;
use std::sync::Arc;

use super::Value;
use crate::expr::jq::meter;

/// So few keys are found faster by comparing them than by hashing.
const FEW: usize = 8;

#[derive(Clone, Default)]
pub(super) struct Entries {
    list: Vec<(Arc<str>, Value)>,
    #[expect(clippy::box_collection, reason = "most objects have none, and stay small")]
    positions: Option<Box<HashMap<Arc<str>, usize>>>,
}

impl Entries {
    pub fn list(&self) -> &[(Arc<str>, Value)] {
        &self.list
    }

    pub fn into_list(self) -> Vec<(Arc<str>, Value)> {
        self.list
    }

    fn position(&self, key: &str) -> Option<usize> {
        meter::charge_bytes(key.len());
        match &self.positions {
            Some(positions) => positions.get(key).copied(),
            None => self.list.iter().position(|(known, _)| **known == *key),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.position(key).map(|at| &self.list[at].1)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        self.position(key).map(|at| &mut self.list[at].1)
    }

    /// Gives the value that the key had.
    pub fn insert(&mut self, key: Arc<str>, value: Value) -> Option<Value> {
        if let Some(old) = self.get_mut(&key) {
            return Some(std::mem::replace(old, value));
        } else if let Some(positions) = &mut self.positions {
            positions.insert(key.clone(), self.list.len());
        }
        self.list.push((key, value));
        if self.positions.is_none() && self.list.len() > FEW {
            self.index();
        }
        None
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(&str) -> bool) {
        self.list.retain(|(key, _)| keeps(key));
        self.index();
    }

    fn index(&mut self) {
        meter::charge_bytes(self.list.iter().map(|(key, _)| key.len()).sum());
        let positions = || Box::new(self.list.iter().map(|(key, _)| key.clone()).zip(0..).collect());
        self.positions = (self.list.len() > FEW).then(positions);
    }
}
