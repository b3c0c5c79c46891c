//! How Rust values become the parameters of a statement, and its columns become Rust values.

use std::sync::Arc;
use std::vec::IntoIter;

use uuid::Uuid;

use crate::{Digest, LifecycleEvent, Line, Priority, Role, Status, Stop, Topic};

/// One parameter or column. A column is never `Id` or `Text`: those are read as bytes.
#[derive(Debug, Clone)]
pub(crate) enum Cell {
    Null,
    Int(i64),
    Id([u8; 16]),
    Bytes(Vec<u8>),
    Text(String),
}

/// What PostgreSQL must be told of a cell's type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Int,
    Flag,
    Id,
    Bytes,
}

/// The names and kinds of some cells.
pub(crate) type Layout = Vec<(&'static str, Kind)>;

pub(crate) trait Shape {
    /// How many cells it takes.
    const WIDTH: usize;

    /// A struct gives the names of its fields in place of `name`.
    fn describe(name: &'static str, layout: &mut Layout);
}

pub(crate) trait Encode: Shape {
    fn encode(&self, cells: &mut Vec<Cell>);
}

pub(crate) trait Decode: Shape + Sized {
    /// `None` if the cells hold something else.
    fn decode(cells: &mut IntoIter<Cell>) -> Option<Self>;
}

macro_rules! scalar {
    ($name:ty: $kind:ident, |$value:ident| $encode:expr $(, $cell:pat => $decode:expr)?) => {
        impl Shape for $name {
            const WIDTH: usize = 1;

            fn describe(name: &'static str, layout: &mut Layout) {
                layout.push((name, Kind::$kind));
            }
        }

        impl Encode for $name {
            fn encode(&self, cells: &mut Vec<Cell>) {
                let $value = self;
                cells.push($encode);
            }
        }

        $(impl Decode for $name {
            fn decode(cells: &mut IntoIter<Cell>) -> Option<Self> {
                if let $cell = cells.next()? { $decode } else { None }
            }
        })?
    };
}

/// Counts beyond this mean "no limit", and leave room to add to them.
pub(crate) const LARGEST_COUNT: usize = 1 << 62;

scalar!(i64: Int, |it| Cell::Int(*it), Cell::Int(it) => Some(it));
scalar!(u64: Int, |it| Cell::Int(it.cast_signed()), Cell::Int(it) => Some(it.cast_unsigned()));
scalar!(u32: Int, |it| Cell::Int((*it).into()), Cell::Int(it) => it.try_into().ok());
scalar!(u16: Int, |it| Cell::Int((*it).into()), Cell::Int(it) => it.try_into().ok());
scalar!(usize: Int, |it| Cell::Int(LARGEST_COUNT.min(*it) as i64), Cell::Int(it) => it.try_into().ok());
scalar!(bool: Flag, |it| Cell::Int((*it).into()), Cell::Int(it) => Some(it != 0));
scalar!(Uuid: Id, |it| Cell::Id(it.into_bytes()), Cell::Bytes(it) => Uuid::from_slice(&it).ok());
scalar!(Topic: Id, |it| Cell::Id(*it), Cell::Bytes(it) => it.try_into().ok());
scalar!(Digest: Bytes, |it| Cell::Bytes(it.to_vec()), Cell::Bytes(it) => it.try_into().ok());
scalar!([u8]: Bytes, |it| Cell::Bytes(it.to_vec()));
scalar!(Vec<u8>: Bytes, |it| Cell::Bytes(it.clone()), Cell::Bytes(it) => Some(it));
scalar!(str: Bytes, |it| Cell::Text(it.to_owned()));
scalar!(String: Bytes, |it| Cell::Text(it.clone()), Cell::Bytes(it) => String::from_utf8(it).ok());
scalar!(Arc<str>: Bytes, |it| Cell::Text(it.to_string()), Cell::Bytes(it) => str::from_utf8(&it).ok().map(Arc::from));

macro_rules! numbered {
    ($($name:ty = $all:expr;)*) => {$(
        scalar!($name: Int, |it| Cell::Int(*it as i64), Cell::Int(number) => $all.into_iter().find(|it| *it as i64 == number));
    )*};
}

/// Gives a macro each enum that is stored as its number, with all of its values.
macro_rules! numbered_enums {
    ($to:ident) => {
        $to! {
            Priority = Priority::ALL;
            Status = Status::ALL;
            Role = Role::ALL;
            $crate::AttemptStatus = $crate::AttemptStatus::ALL;
            Line = Line::ALL;
            LifecycleEvent = LifecycleEvent::ALL;
            $crate::OnConflict = $crate::OnConflict::ALL;
            Stop = [Stop::Suspend, Stop::Cancel, Stop::Abort];
        }
    };
}

pub(crate) use numbered_enums;

numbered_enums!(numbered);

impl<T: Shape + ?Sized> Shape for &T {
    const WIDTH: usize = T::WIDTH;

    fn describe(name: &'static str, layout: &mut Layout) {
        T::describe(name, layout);
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self, cells: &mut Vec<Cell>) {
        T::encode(self, cells);
    }
}

impl<T: Shape> Shape for Option<T> {
    const WIDTH: usize = T::WIDTH;

    fn describe(name: &'static str, layout: &mut Layout) {
        T::describe(name, layout);
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, cells: &mut Vec<Cell>) {
        match self {
            Some(value) => value.encode(cells),
            None => cells.resize(cells.len() + T::WIDTH, Cell::Null),
        }
    }
}

/// A struct is absent if its first column is null.
impl<T: Decode> Decode for Option<T> {
    fn decode(cells: &mut IntoIter<Cell>) -> Option<Self> {
        match cells.as_slice().first()? {
            Cell::Null => cells.nth(T::WIDTH - 1).map(|_| None),
            _ => T::decode(cells).map(Some),
        }
    }
}

macro_rules! tuples {
    ($(($($item:ident),*))*) => {$(
        impl<$($item: Shape),*> Shape for ($($item,)*) {
            const WIDTH: usize = 0 $(+ $item::WIDTH)*;

            fn describe(_name: &'static str, _layout: &mut Layout) {
                $($item::describe(_name, _layout);)*
            }
        }

        impl<$($item: Decode),*> Decode for ($($item,)*) {
            fn decode(_cells: &mut IntoIter<Cell>) -> Option<Self> {
                Some(($($item::decode(_cells)?,)*))
            }
        }
    )*};
}

tuples!(()(A, B)(A, B, C)(A, B, C, D));

/// Declares a struct whose fields are columns, in order, and are parameters under their own names.
macro_rules! fields {
    ($($(#[$meta:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident: $kind:ty,)* })*) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq)]
        pub(crate) struct $name {
            $($(#[$doc])* pub $field: $kind,)*
        }

        impl $crate::rows::Shape for $name {
            const WIDTH: usize = 0 $(+ <$kind as $crate::rows::Shape>::WIDTH)*;

            fn describe(_: &'static str, layout: &mut $crate::rows::Layout) {
                $(<$kind as $crate::rows::Shape>::describe(stringify!($field), layout);)*
            }
        }

        impl $crate::rows::Encode for $name {
            fn encode(&self, cells: &mut Vec<$crate::rows::Cell>) {
                $($crate::rows::Encode::encode(&self.$field, cells);)*
            }
        }

        impl $crate::rows::Decode for $name {
            fn decode(cells: &mut std::vec::IntoIter<$crate::rows::Cell>) -> Option<Self> {
                Some(Self { $($field: $crate::rows::Decode::decode(cells)?,)* })
            }
        }
    )*};
}

pub(crate) use fields;
