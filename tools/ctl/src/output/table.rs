//! Tables laid out to the byte as etcdctl 3.5.30's are: titles centred, cells to the right.

use unicode_width::UnicodeWidthStr;

use super::printable;

#[derive(Clone, Copy)]
enum Align {
    Centre,
    Right,
}

/// Every row must have one cell for each title.
pub fn draw(titles: &[&str], rows: &[Vec<String>]) -> String {
    let titles: Vec<String> = titles.iter().map(|title| title.to_uppercase()).collect();
    let rows: Vec<Vec<String>> = rows
        .iter()
        .map(|row| row.iter().map(|cell| printable(cell.trim().as_bytes(), &[])).collect())
        .collect();
    let column_width =
        |column: usize| rows.iter().map(|row| row[column].width()).fold(titles[column].width(), usize::max);
    let widths: Vec<usize> = (0..titles.len()).map(column_width).collect();

    let mut table = draw_rule(&widths, "┌", "┬", "┐");
    table += &draw_row(&titles, &widths, Align::Centre);
    if !rows.is_empty() {
        table += &draw_rule(&widths, "├", "┼", "┤");
    }
    for row in &rows {
        table += &draw_row(row, &widths, Align::Right);
    }
    table + &draw_rule(&widths, "└", "┴", "┘")
}

fn draw_rule(widths: &[usize], left: &str, joint: &str, right: &str) -> String {
    // A cell has a space on each side.
    let dashes: Vec<String> = widths.iter().map(|width| "─".repeat(width + 2)).collect();
    format!("{left}{}{right}\n", dashes.join(joint))
}

fn draw_row(cells: &[String], widths: &[usize], align: Align) -> String {
    let mut line = String::new();
    for (cell, width) in cells.iter().zip(widths) {
        let padding = width - cell.width();
        let left = match align {
            Align::Centre => padding / 2,
            Align::Right => padding,
        };
        line += &format!("│ {}{cell}{} ", " ".repeat(left), " ".repeat(padding - left));
    }
    line + "│\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn columns_line_up() {
        let rows = [vec!["12345".into(), "a".into()], vec!["日本".into(), "\x1b".into()]];
        let expected = "\
┌───────┬────────┐
│  ID   │ STATUS │
├───────┼────────┤
│ 12345 │      a │
│  日本 │   \\x1b │
└───────┴────────┘
";
        assert_eq!(super::draw(&["id", "status"], &rows), expected);
    }
}
