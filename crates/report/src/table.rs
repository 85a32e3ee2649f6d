//! Formats plain-text tables for a terminal.

use std::{array, iter};

use crate::escape::escape_line;

/// Formats `heading` and `rows` in left-aligned columns, with every cell escaped.
pub fn format_table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let all_rows = iter::once(heading.map(String::from)).chain(rows);
    let rows: Vec<_> = all_rows
        .map(|row| row.map(|cell| escape_line(&cell)))
        .collect();
    let widths: [usize; N] = array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });

    let mut table = String::new();
    for row in &rows {
        let line: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        table.push_str(line.trim_end());
        table.push('\n');
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_aligned_after_escaping() {
        let table = format_table(["A", "B"], [["x\ny", "1"].map(String::from)]);
        assert_eq!(table, "A     B\nx\\ny  1\n");
    }
}
