//! Numbers with a decimal point or a decimal comma.

/// Whether a field is meant as a number, even if it cannot be read as one.
pub(super) fn is_numeric(field: &str) -> bool {
    let is_of_number = |letter: char| letter.is_ascii_digit() || "+-.,eE".contains(letter);
    field.parse::<f64>().is_ok()
        || field.contains(',')
            && field.chars().all(is_of_number)
            && field.replace([',', '.'], "").parse::<f64>().is_ok()
}

/// A comma is taken for a decimal one. [`Marks`] tells whether that was right.
pub(super) fn number(field: &str) -> Option<f64> {
    field
        .parse()
        .ok()
        .or_else(|| field.contains(',').then(|| field.replace(',', ".").parse().ok())?)
}

/// What a file's coordinates show of its decimal mark.
#[derive(Default)]
pub(super) struct Marks {
    has_point: bool,
    has_thousands: bool,
    /// Whether a comma stood where none between thousands can.
    has_decimal_comma: bool,
    /// The first field with a comma, and where its record starts.
    first_comma: Option<(String, usize)>,
}

impl Marks {
    pub(super) fn note(&mut self, field: &str, at: usize) {
        self.has_point |= field.contains('.');
        let Some((whole, fraction)) = field.split_once(',').filter(|_| is_numeric(field)) else {
            return;
        };
        let whole = whole.trim_start_matches(['+', '-']);
        let may_be_thousands =
            (1..=3).contains(&whole.len()) && !whole.starts_with('0') && fraction.len() == 3;
        self.has_thousands |= fraction.contains(',');
        self.has_decimal_comma |= !may_be_thousands;
        self.first_comma.get_or_insert_with(|| (field.to_owned(), at));
    }

    /// A field whose comma may stand between thousands, and where its record starts.
    pub(super) fn doubt(self) -> Option<(String, usize)> {
        self.first_comma.filter(|_| self.has_point || self.has_thousands || !self.has_decimal_comma)
    }
}
