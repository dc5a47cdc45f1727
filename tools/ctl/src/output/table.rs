//! Tables laid out to the byte as etcdctl 3.5.30's are: titles centred, cells to the right.

use unicode_width::UnicodeWidthStr;

pub fn draw(titles: &[&str], rows: &[Vec<String>]) -> String {
    let titles: Vec<_> = titles.iter().map(|title| title.to_uppercase()).collect();
    let printable = |row: &Vec<String>| row.iter().map(|cell| super::printable(cell.trim().as_bytes(), &[])).collect();
    let rows: Vec<Vec<_>> = rows.iter().map(printable).collect();
    let widths: Vec<_> = (titles.iter().enumerate())
        .map(|(column, title)| rows.iter().map(|row| row[column].width()).fold(title.width(), usize::max))
        .collect();
    let rule = |left, joint, right| {
        format!(
            "{left}{}{right}\n",
            widths.iter().map(|width| "─".repeat(width + 2)).collect::<Vec<_>>().join(joint)
        )
    };
    let line = |cells: &[String], centred: bool| {
        let pad = |(cell, width): (&String, &usize)| {
            let spare = width - cell.width();
            let left = if centred { spare / 2 } else { spare };
            format!("│ {}{cell}{} ", " ".repeat(left), " ".repeat(spare - left))
        };
        cells.iter().zip(&widths).map(pad).collect::<String>() + "│\n"
    };
    let mut table = rule("┌", "┬", "┐") + &line(&titles, true);
    if !rows.is_empty() {
        table += &rule("├", "┼", "┤");
    }
    table.extend(rows.iter().map(|row| line(row, false)));
    table + &rule("└", "┴", "┘")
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
