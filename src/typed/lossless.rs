//! Refuses the one kind of value that MessagePack would give back changed.
//!
//! It writes `Some(x)` as it writes `x`. So if `x` is nil, as `None` and `()` are, it reads `None`.

use serde::ser::{self, Error, Serialize, Serializer};

const NIL: u8 = 0xc0;

/// Wraps a value, a serializer or a part of one, and passes every call on with its values wrapped.
pub(super) struct Lossless<T>(pub T);

impl<T: Serialize> Serialize for Lossless<T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Lossless(serializer))
    }
}

fn is_nil<T: Serialize + ?Sized>(value: &T) -> bool {
    // Anything longer fails at its second byte.
    let mut first = [0];
    rmp_serde::encode::write(&mut &mut first[..], value).is_ok() && first == [NIL]
}

macro_rules! pass_on {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($argument),*)
        }
    )*};
}

macro_rules! begin {
    ($($part:ident = $method:ident($($argument:ident: $type:ty),*);)*) => {$(
        type $part = Lossless<S::$part>;

        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<Self::$part, S::Error> {
            self.0.$method($($argument),*).map(Lossless)
        }
    )*};
}

type Name = &'static str;

impl<S: Serializer> Serializer for Lossless<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    pass_on! {
        serialize_bool(value: bool);
        serialize_i8(value: i8);
        serialize_i16(value: i16);
        serialize_i32(value: i32);
        serialize_i64(value: i64);
        serialize_i128(value: i128);
        serialize_u8(value: u8);
        serialize_u16(value: u16);
        serialize_u32(value: u32);
        serialize_u64(value: u64);
        serialize_u128(value: u128);
        serialize_f32(value: f32);
        serialize_f64(value: f64);
        serialize_char(value: char);
        serialize_str(value: &str);
        serialize_bytes(value: &[u8]);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name);
    }

    begin! {
        SerializeSeq = serialize_seq(len: Option<usize>);
        SerializeTuple = serialize_tuple(len: usize);
        SerializeTupleStruct = serialize_tuple_struct(name: Name, len: usize);
        SerializeTupleVariant = serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize);
        SerializeMap = serialize_map(len: Option<usize>);
        SerializeStruct = serialize_struct(name: Name, len: usize);
        SerializeStructVariant = serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize);
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        if is_nil(value) {
            return Err(Error::custom(format_args!(
                "`Some` of an empty `{}` would be read back as `None`; use an enum",
                std::any::type_name::<T>()
            )));
        }
        self.0.serialize_some(&Lossless(value))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.0.serialize_newtype_struct(name, &Lossless(value))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.0.serialize_newtype_variant(name, index, variant, &Lossless(value))
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

macro_rules! parts {
    ($($part:ident: $($method:ident($($name:ident)?))+;)*) => {$(
        impl<S: ser::$part> ser::$part for Lossless<S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(
                #[inline]
                fn $method<T>(&mut self, $($name: Name,)? value: &T) -> Result<(), S::Error>
                where
                    T: Serialize + ?Sized,
                {
                    self.0.$method($($name,)? &Lossless(value))
                }
            )+

            pass_on!(end(););
        }
    )*};
}

parts! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(name);
    SerializeStructVariant: serialize_field(name);
}
