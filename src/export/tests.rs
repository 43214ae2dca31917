//! Exports, read back with other code than wrote them.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ArrowPrimitiveType, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int32Type, Int64Type,
    TimestampMicrosecondType, UInt64Type,
};
use arrow_array::{Array, ArrayRef, ListArray, RecordBatch};
use arrow_ipc::reader::StreamReader;
use arrow_schema::{DataType, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use proptest::prelude::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::{Encoder, Format};
use crate::row::{Cell, Kind, json};
use crate::{Column, ErrorKind, Result};

const MICROS_FROM_1970_TO_2000: i64 = 946_684_800_000_000;

fn export(format: Format, columns: &[Column], rows: &[impl AsRef<[u8]>]) -> Result<Vec<u8>> {
    let (mut encoder, mut file) = (Encoder::new(format, columns)?, Vec::new());
    for row in rows {
        encoder.push_row(row.as_ref())?;
        file.extend(encoder.take());
    }
    file.extend(encoder.finish()?);
    Ok(file)
}

fn text(format: Format, columns: &[Column], rows: &[&str]) -> String {
    String::from_utf8(export(format, columns, rows).unwrap()).unwrap()
}

fn read_back(format: Format, file: Vec<u8>) -> Vec<RecordBatch> {
    match format {
        Format::Parquet => ParquetRecordBatchReader::try_new(Bytes::from(file), 1024).unwrap().collect(),
        _ => StreamReader::try_new(file.as_slice(), None).unwrap().collect::<Result<_, _>>(),
    }
    .unwrap()
}

/// One column of these JSON values, which Parquet and Arrow must agree on.
fn typed(column: Column, values: &[&str]) -> ArrayRef {
    let (columns, rows) = ([column], values.iter().map(|value| format!("[{value}]")).collect::<Vec<_>>());
    let [parquet, arrow] = [Format::Parquet, Format::Arrow]
        .map(|format| read_back(format, export(format, &columns, &rows).unwrap())[0].column(0).clone());
    assert_eq!(&parquet, &arrow);
    arrow
}

fn numbers<T: ArrowPrimitiveType>(kind: Kind, native_type: &str, values: &[&str]) -> Vec<Option<T::Native>> {
    typed(Column::new("c", kind, native_type), values).as_primitive::<T>().iter().collect()
}

fn strings(kind: Kind, native_type: &str, values: &[&str]) -> serde_json::Value {
    json!(typed(Column::new("c", kind, native_type), values).as_string::<i32>().iter().collect::<Vec<_>>())
}

fn array_of(kind: Kind, native_type: &str) -> Column {
    Column { array: true, ..Column::new("c", kind, native_type) }
}

#[test]
fn a_format_is_named_in_any_letter_case() {
    assert_eq!("CSV-safe".parse::<Format>().unwrap(), Format::SpreadsheetCsv);
    assert_eq!("xlsx".parse::<Format>().unwrap_err().kind(), ErrorKind::BadRequest);
}

#[test]
fn csv_tells_null_from_the_empty_string() {
    let columns = [Column::new("a,b", Kind::String, "text"), array_of(Kind::Long, "bigint[]")];
    let rows = [r#"["",null]"#, r#"[null,[1,2]]"#, r#"["say \"é\"\n",[]]"#, r#"["=1+1",[3]]"#];
    assert_eq!(text(Format::Csv, &columns, &rows), "\"a,b\",c\n\"\",\n,\"[1,2]\"\n\"say \"\"é\"\"\n\",[]\n=1+1,[3]\n");
    assert_eq!(text(Format::Csv, &columns[1..], &["[null]"]), "c\n\"\"\n", "a blank line would be skipped");
}

#[test]
fn the_spreadsheet_form_defuses_text_and_leaves_numbers() {
    let columns = [Column::new("=name", Kind::Object, ""), Column::new("price", Kind::BigDecimal, "numeric")];
    let lines = [
        (r#"["=1+1","-1.50"]"#, r#""'=1+1",-1.50"#),
        (r#"["-2+3","-Infinity"]"#, r#""'-2+3","'-Infinity""#),
        (r#"[" @SUM(A1)",null]"#, r#""' @SUM(A1)","#),
        (r#"["a;=1",null]"#, r#""a;=1","#),
        (r#"[-7,"0"]"#, "-7,0"),
    ];
    let file = text(Format::SpreadsheetCsv, &columns, &lines.map(|(row, _)| row));
    assert_eq!(file, format!("\"'=name\",price\n{}\n", lines.map(|(_, line)| line).join("\n")));
}

#[test]
fn repeated_names_are_numbered_and_values_are_untouched() {
    let columns = ["id", "id", "id_2", "\""].map(|name| Column::new(name, Kind::Long, "bigint"));
    let row = ["[9223372036854775807,2,3,null]"];
    let line = r#"{"id":9223372036854775807,"id_3":2,"id_2":3,"\"":null}"#;
    assert_eq!(text(Format::Jsonl, &columns, &row), format!("{line}\n"));
    let schema = read_back(Format::Parquet, export(Format::Parquet, &columns, &row).unwrap())[0].schema();
    assert_eq!(schema.fields().iter().map(|field| field.name()).collect::<Vec<_>>(), ["id", "id_3", "id_2", "\""]);
    assert_eq!(schema.field(0).metadata()["native_type"], "bigint");
}

#[test]
fn numbers_keep_every_digit() {
    assert_eq!(numbers::<Int32Type>(Kind::Int, "integer", &["-2147483648", "null"]), [Some(i32::MIN), None]);
    assert_eq!(numbers::<Int64Type>(Kind::Long, "bigint", &["9223372036854775807"]), [Some(i64::MAX)]);
    let unsigned = numbers::<UInt64Type>(Kind::BigDecimal, "BIGINT UNSIGNED", &[r#""18446744073709551615""#]);
    assert_eq!(unsigned, [Some(u64::MAX)]);
    assert_eq!(numbers::<Float32Type>(Kind::Float, "real", &["0.1"]), [Some(0.1)]);
    let doubles =
        numbers::<Float64Type>(Kind::Double, "float8", &[r#""NaN""#, r#""-Infinity""#, "-0.0", "5e-324", "3"]);
    assert_eq!(format!("{doubles:?}"), "[Some(NaN), Some(-inf), Some(-0.0), Some(5e-324), Some(3.0)]");
}

#[test]
fn a_decimal_is_typed_only_within_declared_bounds() {
    let prices = numbers::<Decimal128Type>(Kind::BigDecimal, "numeric(5,2)", &[r#""-999.99""#, r#""0.5""#, r#""0""#]);
    assert_eq!(prices, [Some(-99_999), Some(50), Some(0)]);
    let wide = format!("-{}.5", "9".repeat(64));
    let array = typed(Column::new("c", Kind::BigDecimal, "decimal(65,1)"), &[&format!("\"{wide}\"")]);
    assert_eq!(array.as_primitive::<Decimal256Type>().value_as_string(0), wide);
    for unbounded in ["numeric", "numeric(100,2)", "numeric(2,-3)", "numeric(2,5)"] {
        assert_eq!(strings(Kind::BigDecimal, unbounded, &[r#""1.500""#, r#""NaN""#]), json!(["1.500", "NaN"]));
    }
}

#[test]
fn timestamps_keep_their_era_their_infinities_and_their_zone() {
    let values =
        [r#""1970-01-01 00:00:00.000001""#, r#""0001-12-31 00:00:00.0 BC""#, r#""infinity""#, r#""-infinity""#];
    let micros = numbers::<TimestampMicrosecondType>(Kind::Timestamp, "timestamp", &values);
    assert_eq!(micros, [1, -62_135_683_200_000_000, i64::MAX, -i64::MAX].map(Some));
    for (native_type, zone) in [("timestamp(3) with time zone", Some("UTC")), ("timestamp without time zone", None)] {
        let array = typed(Column::new("c", Kind::Timestamp, native_type), &values);
        assert_eq!(array.data_type(), &DataType::Timestamp(TimeUnit::Microsecond, zone.map(Into::into)));
    }
}

#[test]
fn other_kinds_keep_their_values() {
    assert_eq!(
        strings(Kind::Json, "jsonb", &[r#""{\"a\": 1}""#, r#""null""#, "null"]),
        json!(["{\"a\": 1}", "null", null])
    );
    assert_eq!(strings(Kind::Object, "", &["1", r#""1""#, "1.0", "null"]), json!(["1", "\"1\"", "1.0", null]));
    let bytes = typed(Column::new("c", Kind::Bytes, "bytea"), &[r#""00ff""#, r#""""#, "null"]);
    assert_eq!(bytes.as_binary::<i32>().iter().collect::<Vec<_>>(), [Some(&b"\0\xff"[..]), Some(b""), None]);
    let flags = typed(Column::new("c", Kind::Boolean, "boolean"), &["true", "null"]);
    assert_eq!(flags.as_boolean().iter().collect::<Vec<_>>(), [Some(true), None]);
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None]), Some(vec![]), None]);
    assert_eq!(typed(array_of(Kind::Int, "integer[]"), &["[1,null]", "[]", "null"]).as_list::<i32>(), &lists);
}

#[test]
fn a_value_that_its_type_cannot_hold_fails_the_export() {
    let cases = [
        (Column::new("c", Kind::BigDecimal, "numeric(5,2)"), r#""NaN""#),
        (Column::new("c", Kind::BigDecimal, "numeric(5,2)"), r#""1000""#),
        (Column::new("c", Kind::BigDecimal, "numeric(5,2)"), r#""0.125""#),
        (Column::new("c", Kind::Timestamp, "timestamp"), r#""294276-12-31 23:59:59.0""#),
        (Column::new("c", Kind::Timestamp, "datetime"), r#""0000-00-00 00:00:00.0""#),
        (Column::new("c", Kind::Double, "REAL"), "9007199254740993"),
        (Column::new("c", Kind::Long, "INTEGER"), "1.5"),
        (array_of(Kind::Int, "integer[]"), "[[1],[2]]"),
    ];
    for (column, value) in cases {
        let error = export(Format::Parquet, &[column], &[format!("[{value}]")]).unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(value), "{error}");
    }
    for row in ["[1,2]", "[", "1"] {
        let error = export(Format::Csv, &[Column::new("c", Kind::Long, "bigint")], &[row]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Internal);
    }
}

#[test]
fn an_empty_result_is_a_valid_file() {
    let columns = [Column::new("c", Kind::Long, "bigint")];
    assert_eq!((text(Format::Csv, &columns, &[]), text(Format::Jsonl, &columns, &[])), ("c\n".into(), String::new()));
    for format in [Format::Parquet, Format::Arrow] {
        assert_eq!(read_back(format, export(format, &columns, &[""; 0]).unwrap()), []);
    }
}

#[test]
fn a_large_export_is_handed_over_as_it_is_written() {
    let noise = |number| {
        let mut bytes = vec![0; 8 << 10];
        SmallRng::seed_from_u64(number).fill_bytes(&mut bytes);
        bytes.iter().map(|byte| char::from(b'#' + byte % 57)).collect::<String>()
    };
    let values: Vec<_> = (0..4000).map(noise).collect();
    for format in [Format::Parquet, Format::Arrow] {
        let mut encoder = Encoder::new(format, &[Column::new("c", Kind::String, "text")]).unwrap();
        values.iter().for_each(|value| encoder.push_row(format!("[\"{value}\"]").as_bytes()).unwrap());
        let (early, rest) = (encoder.take(), encoder.finish().unwrap());
        assert!(early.len() > rest.len(), "{format:?} held back {} bytes", rest.len());
        let batches = read_back(format, [early, rest].concat());
        assert!(batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>().iter().flatten()).eq(&values));
    }
}

proptest! {
    #[test]
    fn any_text_survives_csv(fields in prop::collection::vec("[a,;\"\\\\\r\n\t é=]{0,6}", 1..4)) {
        let columns: Vec<_> = fields.iter().map(|name| Column::new(name, Kind::String, "text")).collect();
        let file = export(Format::Csv, &columns, &[json!(fields).to_string()]).unwrap();
        let mut reader = ::csv::ReaderBuilder::new().has_headers(false).from_reader(file.as_slice());
        let lines: Vec<Vec<String>> = reader.deserialize().map(Result::unwrap).collect();
        prop_assert_eq!(lines, [fields.clone(), fields]);
    }

    #[test]
    fn any_timestamp_survives(micros in -211_813_488_000_000_000..i64::MAX - MICROS_FROM_1970_TO_2000) {
        let mut value = Vec::new();
        json::write_cell(Cell::Timestamp(micros), &mut value);
        let read = numbers::<TimestampMicrosecondType>(Kind::Timestamp, "timestamp", &[str::from_utf8(&value).unwrap()]);
        prop_assert_eq!(read, [Some(micros + MICROS_FROM_1970_TO_2000)]);
    }
}
