//! Unpacks a body by its `Content-Encoding`, for replies and for requests.

use std::io::{self, Read};

use http::header::{CONTENT_ENCODING, HeaderMap};

use crate::net::buffers::Room;

/// How many bytes are unpacked before other tasks get the thread.
const PIECE: u64 = 64 << 10;
/// The largest window that RFC 9659 allows zstd in HTTP, 8 MiB, as a power of two.
const ZSTD_WINDOW_LOG: u32 = 23;
/// Any other name is ignored, as browsers do: services put `UTF-8`, `binary` and `none` there.
const COMPRESSIONS: [&str; 9] = ["gzip", "x-gzip", "deflate", "zstd", "br", "compress", "x-compress", "dcb", "dcz"];

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    #[error("the Content-Encoding `{0}` is not supported; gzip, deflate and zstd are, one at a time")]
    Unsupported(String),
    #[error("it cannot be unpacked as its Content-Encoding says: {0}")]
    Damaged(#[from] io::Error),
    #[error("it is too large when it is unpacked")]
    TooLarge,
}

/// `limit` bounds the unpacked bytes, and `room` is that of the packed ones.
pub async fn unpack(headers: &HeaderMap, body: Vec<u8>, limit: usize, room: &mut Room) -> Result<Vec<u8>, UnpackError> {
    let declared = headers.get_all(CONTENT_ENCODING).iter().filter_map(|it| it.to_str().ok());
    let names = declared.flat_map(|list| list.split(',')).map(|name| name.trim().to_ascii_lowercase());
    let compression = Vec::from_iter(names.filter(|name| COMPRESSIONS.contains(&name.as_str()))).join(", ");
    if compression.is_empty() || body.is_empty() {
        return Ok(body);
    }
    let mut decoder: Box<dyn Read + Send + '_> = match compression.as_str() {
        "gzip" | "x-gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(&body[..])),
        "deflate" => Box::new(flate2::bufread::ZlibDecoder::new(&body[..])),
        "zstd" => {
            let mut decoder = zstd::Decoder::with_buffer(&body[..])?;
            decoder.window_log_max(ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        }
        _ => return Err(UnpackError::Unsupported(compression)),
    };
    let mut unpacked = Vec::new();
    while decoder.by_ref().take(PIECE).read_to_end(&mut unpacked)? > 0 {
        if unpacked.len() > limit {
            return Err(UnpackError::TooLarge);
        }
        room.grow_to(body.len() + unpacked.len()).await;
        tokio::task::yield_now().await;
    }
    Ok(unpacked)
}
