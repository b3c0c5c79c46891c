//! Snapshots and their parts as they are stored: one byte, a CRC-32 of the rest, and the rest.
//!
//! The low half of that byte is the encoding's number, so the setting can change at any time. The high half says how many
//! formats after format 2 it was written in.

use std::io::{Read, Write};

use penstock_flow::machine::{Ledger, Machine, SnapshotError};
use penstock_store::{FIRST_ROLLING_FORMAT, format};

use crate::error::Error;

/// Below this, compression saves less than it costs.
const WORTH_COMPRESSING: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    None = 0,
    Zstd = 1,
    Gzip = 2,
}

/// Why an instance cannot go on here.
#[derive(Debug)]
pub(crate) enum Unreadable {
    /// For this reason, which holds on every host.
    Anywhere(String),
    NewerFormat,
}

impl From<String> for Unreadable {
    fn from(reason: String) -> Self {
        Self::Anywhere(reason)
    }
}

impl Unreadable {
    pub fn into_error(self, of_reason: impl FnOnce(String) -> Error) -> Error {
        match self {
            Self::Anywhere(reason) => of_reason(reason),
            Self::NewerFormat => Error::NewerFormat,
        }
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}

fn gzip(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes)?;
    encoder.finish()
}

impl Encoding {
    /// `format` is that of the store.
    pub fn seal(self, format: u32, bytes: &[u8]) -> Vec<u8> {
        let compressed = match self {
            Self::Zstd if bytes.len() >= WORTH_COMPRESSING => zstd::bulk::compress(bytes, 1).ok(),
            Self::Gzip if bytes.len() >= WORTH_COMPRESSING => gzip(bytes).ok(),
            _ => None,
        };
        let smaller = compressed.as_deref().filter(|compressed| compressed.len() < bytes.len());
        let (encoding, body) = smaller.map_or((Self::None, bytes), |body| (self, body));
        let head = ((format - FIRST_ROLLING_FORMAT) as u8) << 4 | encoding as u8;
        [&[head], &checksum(body)[..], body].concat()
    }
}

fn unseal(sealed: &[u8]) -> Result<Vec<u8>, Unreadable> {
    let damaged = |cause: &dyn std::fmt::Display| Unreadable::Anywhere(format!("its snapshot is damaged: {cause}"));
    let Some(([head, sum @ ..], body)) = sealed.split_first_chunk::<5>() else {
        return Err(damaged(&"it is cut short"));
    };
    let mut bytes = Vec::new();
    let read = match head & 0xf {
        _ if *sum != checksum(body) => return Err(damaged(&"its checksum does not match")),
        _ if FIRST_ROLLING_FORMAT + u32::from(head >> 4) > format() => return Err(Unreadable::NewerFormat),
        0 => return Ok(body.to_vec()),
        1 => zstd::stream::copy_decode(body, &mut bytes),
        2 => flate2::read::GzDecoder::new(body).read_to_end(&mut bytes).map(drop),
        _ => return Err(Unreadable::NewerFormat),
    };
    read.map(|()| bytes).map_err(|error| damaged(&error))
}

/// Gives a machine the state of a snapshot and its parts, as the store has them.
pub(crate) fn restore(machine: &mut Machine, snapshot: &[u8], parts: &[(u64, Vec<u8>)]) -> Result<Ledger, Unreadable> {
    let parts = parts.iter().map(|(number, part)| Ok((*number, unseal(part)?)));
    machine.restore(&unseal(snapshot)?, &parts.collect::<Result<Vec<_>, Unreadable>>()?).map_err(|error| match error {
        SnapshotError::TooNew(_) => Unreadable::NewerFormat,
        SnapshotError::Damaged(_) => error.to_string().into(),
    })
}
