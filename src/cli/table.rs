//! Columns for a terminal.

/// A line for the `heads` and for each row, or none at all if there is no row. A head that starts with `>` is of a
/// column that is aligned to the right.
pub fn lines<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let rows = Vec::from_iter([heads.map(|head| head.trim_start_matches('>').to_owned())].into_iter().chain(rows));
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).fold(0, usize::max));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).zip(heads).map(|((cell, width), head)| match head.starts_with('>') {
            true => format!("{cell:>width$}"),
            false => format!("{cell:width$}"),
        });
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    if rows.len() > 1 { rows.iter().map(line).collect() } else { Vec::new() }
}
