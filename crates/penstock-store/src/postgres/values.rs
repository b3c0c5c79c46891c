//! The contract's enums, digests and texts as the server gives them.

use std::error::Error;

use tokio_postgres::types::{FromSql, Type};

use crate::rows::{Cell, numbered_enums};
use crate::{Digest, LifecycleEvent, Line, Priority, Role, Status, Stop};

type Decoded<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// An enum that is stored as its number.
pub(super) struct Number<T>(pub T);

/// Text that is stored as `bytea`.
pub(super) struct Text(pub String);

pub(super) struct Hash(pub Digest);

macro_rules! from_sql {
    ($name:ty, $stored:ty, $convert:expr) => {
        impl<'a> FromSql<'a> for $name {
            fn from_sql(kind: &Type, raw: &'a [u8]) -> Decoded<Self> {
                Ok(Self($convert(<$stored>::from_sql(kind, raw)?)?))
            }

            fn accepts(kind: &Type) -> bool {
                <$stored>::accepts(kind)
            }
        }
    };
}

from_sql!(Text, Vec<u8>, String::from_utf8);
from_sql!(Hash, &[u8], Digest::try_from);

macro_rules! numbered {
    ($($name:ty = $all:expr;)*) => {$(
        impl Number<$name> {
            fn find(number: i16) -> Result<$name, String> {
                $all.into_iter().find(|it| *it as i16 == number).ok_or_else(|| format!("{number} is out of range"))
            }
        }

        from_sql!(Number<$name>, i16, Self::find);
    )*};
}

numbered_enums!(numbered);

/// A number or a flag is read as a number, and all else as its bytes.
impl<'a> FromSql<'a> for Cell {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Decoded<Self> {
        Ok(match *kind {
            Type::BOOL => Self::Int(bool::from_sql(kind, raw)?.into()),
            Type::INT2 => Self::Int(i16::from_sql(kind, raw)?.into()),
            Type::INT4 => Self::Int(i32::from_sql(kind, raw)?.into()),
            Type::INT8 => Self::Int(i64::from_sql(kind, raw)?),
            _ => Self::Bytes(raw.to_vec()),
        })
    }

    fn from_sql_null(_: &Type) -> Decoded<Self> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
