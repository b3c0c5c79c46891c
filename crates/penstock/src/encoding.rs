//! Snapshots and their parts as they are stored: an encoding's number, a CRC-32 of the rest, and the rest.
//!
//! Each names its own encoding, so the setting can change at any time.

use std::io::{Read, Write};

use penstock_flow::machine::{Ledger, Machine};

/// Below this, compression saves less than it costs.
const WORTH_COMPRESSING: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    None = 0,
    Zstd = 1,
    Gzip = 2,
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
    pub fn seal(self, bytes: &[u8]) -> Vec<u8> {
        let compressed = match self {
            Self::Zstd if bytes.len() >= WORTH_COMPRESSING => zstd::bulk::compress(bytes, 1).ok(),
            Self::Gzip if bytes.len() >= WORTH_COMPRESSING => gzip(bytes).ok(),
            _ => None,
        };
        let smaller = compressed.as_deref().filter(|compressed| compressed.len() < bytes.len());
        let (encoding, body) = smaller.map_or((Self::None, bytes), |body| (self, body));
        [&[encoding as u8], &checksum(body)[..], body].concat()
    }
}

/// The error says why the instance cannot go on.
pub(crate) fn unseal(sealed: &[u8]) -> Result<Vec<u8>, String> {
    let damaged = |cause: &dyn std::fmt::Display| format!("its snapshot is damaged: {cause}");
    let Some(([encoding, sum @ ..], body)) = sealed.split_first_chunk::<5>() else {
        return Err(damaged(&"it is cut short"));
    };
    let mut bytes = Vec::new();
    let read = match *encoding {
        _ if *sum != checksum(body) => return Err(damaged(&"its checksum does not match")),
        0 => return Ok(body.to_vec()),
        1 => zstd::stream::copy_decode(body, &mut bytes),
        2 => flate2::read::GzDecoder::new(body).read_to_end(&mut bytes).map(drop),
        other => {
            return Err(format!("its snapshot has encoding {other}, which this build does not know; upgrade Penstock"));
        }
    };
    read.map(|()| bytes).map_err(|error| damaged(&error))
}

/// Gives a machine the state of a snapshot and its parts, as the store has them.
pub(crate) fn restore(machine: &mut Machine, snapshot: &[u8], parts: &[(u64, Vec<u8>)]) -> Result<Ledger, String> {
    let parts = parts.iter().map(|(number, part)| Ok((*number, unseal(part)?)));
    machine.restore(&unseal(snapshot)?, &parts.collect::<Result<Vec<_>, String>>()?).map_err(|it| it.to_string())
}
