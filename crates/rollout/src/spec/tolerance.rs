use std::fmt;
use std::str::FromStr;

use nodeward_core::text;

/// The share of a job's nodes that may fail. It is exact: 1 of 3 is more than `0.33`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tolerance {
    /// The share is `digits / 10^places`.
    digits: u64,
    places: u32,
}

impl Tolerance {
    const MOST_PLACES: u32 = 18;

    /// Whether `failed / total` is above it.
    pub fn is_exceeded(self, failed: usize, total: usize) -> bool {
        failed as u128 * 10_u128.pow(self.places) > u128::from(self.digits) * total as u128
    }

    /// Whether `part / total` is as large as it.
    pub fn is_reached(self, part: usize, total: usize) -> bool {
        part as u128 * 10_u128.pow(self.places) >= u128::from(self.digits) * total as u128
    }

    /// Whether every node may fail.
    pub(crate) fn is_unlimited(self) -> bool {
        !self.is_exceeded(1, 1)
    }

    fn read(text: &str) -> Option<Self> {
        let (number, extra_places) =
            text.strip_suffix('%').map_or((text, 0), |number| (number.trim_end(), 2));
        let (whole, fraction) = number.split_once(['.', ',']).unwrap_or((number, ""));
        let digits = format!("{whole}{fraction}").parse().ok()?;
        let places = u32::try_from(fraction.len()).ok()? + extra_places;
        let is_plain = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        (is_plain && places <= Self::MOST_PLACES && digits <= 10_u64.pow(places))
            .then_some(Self { digits, places })
    }
}

/// Takes `0.1`, `0,1` and `10%`. Empty text is the default, `0.1`.
impl FromStr for Tolerance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            "" => Ok(Self { digits: 1, places: 1 }),
            text => Self::read(text).ok_or_else(|| {
                let text = text::clip(text, 40);
                format!("failureTolerate is {text:?}, and must be a share from 0 to 1, such as \"0.1\" or \"10%\"")
            }),
        }
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let one = 10_u64.pow(self.places);
        let text = format!(
            "{}.{:0width$}",
            self.digits / one,
            self.digits % one,
            width = self.places as usize
        );
        f.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_read_however_it_is_typed() {
        for (text, share) in [
            ("0.1", "0.1"),
            (" 10 % ", "0.1"),
            ("0,1", "0.1"),
            (".25", "0.25"),
            ("0", "0"),
            ("100%", "1"),
            ("0.5%", "0.005"),
        ] {
            assert_eq!(text.parse::<Tolerance>().unwrap().to_string(), share, "{text}");
        }
        for text in [
            "10",
            "1.5",
            "-0.1",
            "+1",
            "101%",
            "%",
            ".",
            "0.1.2",
            "1/3",
            "NaN",
            "0.0000000000000000001",
        ] {
            assert!(text.parse::<Tolerance>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_comparison_is_exact() {
        let exceeded = |share: &str, failed, total| {
            share.parse::<Tolerance>().unwrap().is_exceeded(failed, total)
        };
        assert!(
            !exceeded("0.1", 1, 10)
                && !exceeded("0", 0, 5)
                && !exceeded("1", 5, 5)
                && !exceeded("0.667", 2, 3)
        );
        assert!(exceeded("0.33", 1, 3) && exceeded("0", 1, 201) && exceeded("0.1", 2, 19));
    }
}
