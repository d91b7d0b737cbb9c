//! Converts a column that a user's program wrote to the type that stages use.
//!
//! Writers differ in the width of their numbers and in how they store strings and lists. These few
//! conversions stand in for the `arrow-cast` crate, which takes longer to build than any stage.

use std::fmt::Display;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Date64Type, Float16Type, Float32Type, Float64Type, Int64Type,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
    TimestampSecondType,
};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, Int64Array, LargeListArray, LargeStringArray,
    PrimitiveArray, UInt8Array, downcast_integer_array,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, TimeUnit};
use num_traits::{NumCast, ToPrimitive};

const MILLISECONDS_PER_DAY: i64 = 86_400_000;

/// Converts numbers or booleans to numbers of type `T`. Fails on a value outside its range.
pub fn to_numbers<T>(column: &dyn Array) -> Result<PrimitiveArray<T>>
where
    T: ArrowPrimitiveType<Native: NumCast>,
{
    if let Some(numbers) = column.as_primitive_opt::<T>() {
        return Ok(numbers.clone());
    }
    downcast_integer_array!(
        column => convert_numbers(column),
        DataType::Float16 => convert_numbers(column.as_primitive::<Float16Type>()),
        DataType::Float32 => convert_numbers(column.as_primitive::<Float32Type>()),
        DataType::Float64 => convert_numbers(column.as_primitive::<Float64Type>()),
        DataType::Boolean => {
            let flags = column.as_boolean();
            let bytes = flags.values().iter().map(<u8 as From<bool>>::from).collect();
            convert_numbers(&UInt8Array::new(bytes, flags.nulls().cloned()))
        }
        DataType::Null => Ok(PrimitiveArray::new_null(column.len())),
        other => bail!("expected numbers, found {other}"),
    )
}

fn convert_numbers<From, To>(numbers: &PrimitiveArray<From>) -> Result<PrimitiveArray<To>>
where
    From: ArrowPrimitiveType<Native: ToPrimitive + Display>,
    To: ArrowPrimitiveType<Native: NumCast>,
{
    numbers.try_unary(|number| {
        NumCast::from(number).with_context(|| format!("{number} does not fit {}", To::DATA_TYPE))
    })
}

/// Converts strings, whole numbers or a dictionary of either to strings.
pub fn to_strings(column: &dyn Array) -> Result<LargeStringArray> {
    Ok(match column.data_type() {
        DataType::LargeUtf8 => column.as_string::<i64>().clone(),
        DataType::Utf8 => column.as_string::<i32>().iter().collect(),
        DataType::Utf8View => column.as_string_view().iter().collect(),
        DataType::Dictionary(..) => {
            let dictionary = column.as_any_dictionary();
            let words = to_strings(dictionary.values())?;
            let keys = to_numbers::<Int64Type>(dictionary.keys())?;
            let word_of = |key: usize| words.is_valid(key).then(|| words.value(key));
            keys.iter().map(|key| word_of(key? as usize)).collect()
        }
        other if other.is_integer() || other.is_null() => {
            let numbers = to_numbers::<Int64Type>(column)?;
            numbers.iter().map(|number| Some(number?.to_string())).collect()
        }
        other => bail!("expected strings, found {other}"),
    })
}

/// Converts lists of any layout to large lists, and their items with `convert_items`.
pub fn to_lists<Items: Array + 'static>(
    column: &dyn Array,
    convert_items: fn(&dyn Array) -> Result<Items>,
) -> Result<LargeListArray> {
    let (offsets, items): (Vec<i64>, &dyn Array) = match column.data_type() {
        DataType::LargeList(_) => {
            let lists = column.as_list::<i64>();
            (lists.offsets().to_vec(), lists.values())
        }
        DataType::List(_) => {
            let lists = column.as_list::<i32>();
            (lists.offsets().iter().map(|&offset| offset as i64).collect(), lists.values())
        }
        DataType::FixedSizeList(_, length) => {
            let offsets = (0..=column.len() as i64).map(|row| row * *length as i64);
            (offsets.collect(), column.as_fixed_size_list().values())
        }
        DataType::Null => (vec![0; column.len() + 1], column),
        other => bail!("expected lists, found {other}"),
    };
    let items: ArrayRef = Arc::new(convert_items(items)?);
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let offsets = OffsetBuffer::new(offsets.into());
    Ok(LargeListArray::try_new(field, offsets, items, column.logical_nulls())?)
}

/// Converts timestamps or dates to milliseconds since 1970.
pub fn to_milliseconds(column: &dyn Array) -> Result<Int64Array> {
    // A plain number would be taken for milliseconds, whatever it counts.
    ensure!(column.data_type().is_temporal(), "expected timestamps, found {}", column.data_type());
    Ok(match column.data_type() {
        DataType::Timestamp(TimeUnit::Second, _) => {
            column.as_primitive::<TimestampSecondType>().unary(|time| time.saturating_mul(1000))
        }
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            column.as_primitive::<TimestampMillisecondType>().reinterpret_cast()
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            column.as_primitive::<TimestampMicrosecondType>().unary(|time| time / 1000)
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            column.as_primitive::<TimestampNanosecondType>().unary(|time| time / 1_000_000)
        }
        DataType::Date32 => {
            column.as_primitive::<Date32Type>().unary(|day| day as i64 * MILLISECONDS_PER_DAY)
        }
        DataType::Date64 => column.as_primitive::<Date64Type>().reinterpret_cast(),
        other => bail!("expected timestamps, found {other}"),
    })
}

#[cfg(test)]
mod tests {
    use arrow_array::types::{Int8Type, UInt32Type};
    use arrow_array::{
        BooleanArray, DictionaryArray, FixedSizeListArray, ListArray, NullArray,
        TimestampNanosecondArray, TimestampSecondArray,
    };

    use super::*;

    #[test]
    fn numbers_change_their_width_unless_they_do_not_fit() {
        let flags = BooleanArray::from(vec![Some(true), None, Some(false)]);
        let expected = Int64Array::from(vec![Some(1), None, Some(0)]);
        assert_eq!(to_numbers::<Int64Type>(&flags).unwrap(), expected);

        let error = to_numbers::<UInt32Type>(&Int64Array::from(vec![3, -1])).unwrap_err();
        assert_eq!(error.to_string(), "-1 does not fit UInt32");
    }

    #[test]
    fn strings_come_from_dictionaries_numbers_and_nulls() {
        let expected = LargeStringArray::from(vec![Some("7"), None, Some("7")]);
        let dictionary: DictionaryArray<Int8Type> =
            [Some("7"), None, Some("7")].into_iter().collect();
        assert_eq!(to_strings(&dictionary).unwrap(), expected);
        assert_eq!(to_strings(&Int64Array::from(vec![Some(7), None, Some(7)])).unwrap(), expected);
        assert_eq!(to_strings(&NullArray::new(2)).unwrap(), LargeStringArray::new_null(2));
    }

    #[test]
    fn every_layout_of_lists_gives_the_same_rows() {
        let rows = [Some([Some(1), Some(-1)]), None, Some([Some(2), Some(3)])];
        let wide_rows = [Some([Some(1), Some(-1)]), None, Some([Some(2), Some(3)])];
        let expected = LargeListArray::from_iter_primitive::<Int64Type, _, _>(wide_rows);
        let ragged = ListArray::from_iter_primitive::<Int8Type, _, _>(rows);
        let fixed = FixedSizeListArray::from_iter_primitive::<Int8Type, _, _>(rows, 2);
        for lists in [&ragged as &dyn Array, &fixed] {
            assert_eq!(to_lists(lists, to_numbers::<Int64Type>).unwrap(), expected);
            let last_row = to_lists(&lists.slice(2, 1), to_numbers::<Int64Type>).unwrap();
            assert_eq!(last_row, expected.slice(2, 1));
        }
    }

    #[test]
    fn timestamps_of_any_unit_become_milliseconds() {
        let expected = Int64Array::from(vec![2000]);
        assert_eq!(to_milliseconds(&TimestampSecondArray::from(vec![2])).unwrap(), expected);
        let nanoseconds = TimestampNanosecondArray::from(vec![2_000_000_999]);
        assert_eq!(to_milliseconds(&nanoseconds).unwrap(), expected);
        assert!(to_milliseconds(&expected).is_err());
    }
}
