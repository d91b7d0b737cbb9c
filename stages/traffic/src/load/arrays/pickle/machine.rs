//! The opcodes of protocols 0 to 5.

use anyhow::{Context, Result, bail};

use super::{Object, Pickle, Value};

const SHORT: &str = "it is cut short";

struct Machine<'a> {
    pickle: &'a mut Pickle,
    position: usize,
    end: usize,
    stack: Vec<Value>,
    marks: Vec<usize>,
}

pub fn run(pickle: &mut Pickle) -> Result<Value> {
    let end = pickle.bytes.len();
    let mut machine = Machine { pickle, position: 0, end, stack: Vec::new(), marks: Vec::new() };
    loop {
        machine.numbers();
        let at = machine.position;
        if let Some(root) = machine.step().with_context(|| format!("byte {at} of the pickle"))? {
            return Ok(root);
        }
    }
}

impl Machine<'_> {
    /// Takes a run of the opcodes that nearly all of a data set is.
    fn numbers(&mut self) {
        let mut rest = &self.pickle.bytes[self.position..self.end];
        loop {
            let (number, later) = match rest {
                [b'K', byte, later @ ..] => (f64::from(*byte), later),
                [b'J', a, b, c, d, later @ ..] => {
                    (i32::from_le_bytes([*a, *b, *c, *d]).into(), later)
                }
                [b'G', later @ ..] if later.len() >= 8 => {
                    (f64::from_be_bytes(*later.first_chunk().expect("checked above")), &later[8..])
                }
                _ => break,
            };
            self.stack.push(Value::Number(number));
            rest = later;
        }
        self.position = self.end - rest.len();
    }

    fn take(&mut self, count: usize) -> Result<&[u8]> {
        let bytes = self.pickle.bytes[self.position..self.end].get(..count).context(SHORT)?;
        self.position += count;
        Ok(bytes)
    }

    fn count(&mut self, bytes: usize) -> Result<usize> {
        Ok(self.take(bytes)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }

    /// What follows its own length, which has so many bytes.
    fn counted(&mut self, bytes: usize) -> Result<&[u8]> {
        let count = self.count(bytes)?;
        self.take(count)
    }

    fn line(&mut self) -> Result<&[u8]> {
        let rest = &self.pickle.bytes[self.position..self.end];
        let length = rest.iter().position(|&byte| byte == b'\n').context(SHORT)?;
        let line = &self.take(length + 1)?[..length];
        Ok(line.strip_suffix(b"\r").unwrap_or(line))
    }

    fn word(&mut self) -> Result<&str> {
        Ok(str::from_utf8(self.line()?)?)
    }

    fn pop(&mut self) -> Result<Value> {
        self.stack.pop().context("its stack is empty")
    }

    fn top(&self, depth: usize) -> Result<Value> {
        self.stack[..depth].last().copied().context("its stack is empty")
    }

    /// The depth of the stack at the last mark.
    fn mark(&mut self) -> Result<usize> {
        self.marks.pop().filter(|&depth| depth <= self.stack.len()).context("it lacks a mark")
    }

    fn list_from(&mut self, depth: Option<usize>) -> Result<Value> {
        let items = self.stack.split_off(depth.context("its stack is empty")?);
        let list = self.pickle.add(Object::Small(Vec::new()));
        self.pickle.append(list, &items).map(|()| list)
    }

    fn append_from(&mut self, depth: usize) -> Result<()> {
        self.pickle.append(self.top(depth)?, &self.stack[depth..])?;
        self.stack.truncate(depth);
        Ok(())
    }

    /// Returns what was pickled, once that is whole.
    fn step(&mut self) -> Result<Option<Value>> {
        let (opcode, depth) = (self.take(1)?[0], self.stack.len());
        match opcode {
            b'.' => return self.pop().map(Some),
            0x80 => drop(self.take(1)?),
            0x95 => drop(self.take(8)?),
            0x98 => {}
            b'(' => self.marks.push(depth),
            b'a' => self.append_from(depth.saturating_sub(1))?,
            b'e' => self.mark().and_then(|mark| self.append_from(mark))?,
            b'b' => {
                self.pop().and_then(|state| self.pickle.set_state(self.top(depth - 1)?, state))?
            }
            b'p' | b'q' | b'r' | 0x94 => {
                let place = self.place(opcode)?;
                self.pickle.memo.insert(place, self.top(depth)?);
            }
            _ => self.value(opcode).map(|value| self.stack.push(value))?,
        }
        Ok(None)
    }

    fn place(&mut self, opcode: u8) -> Result<usize> {
        match opcode {
            b'p' | b'g' => Ok(self.word()?.parse()?),
            b'q' | b'h' => self.count(1),
            b'r' | b'j' => self.count(4),
            _ => Ok(self.pickle.memo.len()),
        }
    }

    fn value(&mut self, opcode: u8) -> Result<Value> {
        let width = |opcode| match opcode {
            b'U' | b'C' | 0x8c => 1,
            b'T' | b'B' | b'X' => 4,
            _ => 8,
        };
        Ok(match opcode {
            b'N' => Value::None,
            0x88 | 0x89 => Value::Number((opcode == 0x88).into()),
            b'M' => Value::Number(self.count(2)? as f64),
            b'I' | b'L' | b'F' => Value::Number(match self.line()? {
                b"0" | b"0.0" => 0.0,
                line => str::from_utf8(line)?.trim_end_matches('L').parse()?,
            }),
            0x8a => {
                let mut bytes = self.counted(1)?.iter().rev();
                let first = bytes.next().map_or(0.0, |&byte| f64::from(byte as i8));
                Value::Number(bytes.fold(first, |sum, &byte| sum * 256.0 + f64::from(byte)))
            }
            b'U' | b'T' | b'C' | b'B' | 0x8e | 0x96 => {
                let length = self.counted(width(opcode))?.len();
                self.pickle.add(Object::Bytes(self.position - length..self.position))
            }
            0x8c | b'X' | 0x8d => {
                let text = str::from_utf8(self.counted(width(opcode))?)?.to_owned();
                self.pickle.add(Object::Text(text))
            }
            b'S' => {
                let line = self.line()?;
                let codes =
                    unescape(line.get(1..line.len().saturating_sub(1)).context(SHORT)?, true)?;
                self.pickle.add_bytes(&Vec::from_iter(codes.chars().map(|c| c as u8)))
            }
            b'V' => {
                unescape(self.line()?, false).map(|text| self.pickle.add(Object::Text(text)))?
            }
            b']' | b')' => self.list_from(Some(self.stack.len()))?,
            0x85..=0x87 => {
                self.list_from(self.stack.len().checked_sub(usize::from(opcode - 0x84)))?
            }
            b'l' | b't' => self.mark().and_then(|mark| self.list_from(Some(mark)))?,
            b'g' | b'h' | b'j' => {
                let place = self.place(opcode)?;
                *self.pickle.memo.get(&place).context("it refers to nothing")?
            }
            b'c' => {
                let (module, name) = (self.word()?.to_owned(), self.word()?.to_owned());
                self.pickle.maker(&module, &name)?
            }
            0x93 => {
                let (name, module) = (self.pop()?, self.pop()?);
                let [name, module] = [name, module].map(|own| {
                    self.pickle.text(own).map(|t| t.chars().take(80).collect::<String>())
                });
                self.pickle.maker(&module?, &name?)?
            }
            b'R' => {
                let (arguments, maker) = (self.pop()?, self.pop()?);
                self.pickle.make(maker, arguments)?
            }
            b'K' | b'J' | b'G' => bail!(SHORT),
            _ => bail!("expected only lists and NumPy arrays, found the opcode {opcode:#04x}"),
        })
    }
}

/// Protocol 0 has Latin-1 with `\u` escapes for text, and Python's own escapes for bytes.
fn unescape(mut rest: &[u8], are_bytes: bool) -> Result<String> {
    let mut text = String::with_capacity(rest.len());
    while let Some(&first) = rest.first() {
        let hex = |digits: usize| {
            let code =
                u32::from_str_radix(str::from_utf8(rest.get(2..2 + digits)?).ok()?, 16).ok()?;
            Some((char::from_u32(code)?, 2 + digits))
        };
        let found = match (rest, are_bytes) {
            ([b'\\', b'x', ..], true) => hex(2),
            ([b'\\', b'n', ..], true) => Some(('\n', 2)),
            ([b'\\', b'r', ..], true) => Some(('\r', 2)),
            ([b'\\', b't', ..], true) => Some(('\t', 2)),
            ([b'\\', own, ..], true) => Some((char::from(*own), 2)),
            ([b'\\', b'u', ..], false) => hex(4),
            ([b'\\', b'U', ..], false) => hex(8),
            _ => Some((char::from(first), 1)),
        };
        let (own, length) = found.context("an escape is damaged")?;
        text.push(own);
        rest = &rest[length..];
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::load::arrays::array::Array;
    use crate::notation::seeded;

    const PIECES: [&[u8]; 30] = [
        b"(",
        b"]",
        b")",
        b"a",
        b"e",
        b"l",
        b"t",
        b"b",
        b"R",
        b"N",
        b"K\x01",
        b"J\xff\xff\xff\xff",
        b"I-1\n",
        b"F0.5\n",
        b"q\x00",
        b"q\x01",
        b"h\x00",
        b"h\x01",
        b"\x85",
        b"\x86",
        b"\x87",
        b"U\x02i1",
        b"U\x01O",
        b"V\\u00ff\n",
        b"S'\\x01'\n",
        b"cnumpy\ndtype\n",
        b"cnumpy\nndarray\n",
        b"cnumpy\nscalar\n",
        b"c_codecs\nencode\n",
        b"cnumpy\n_frombuffer\n",
    ];

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_program_is_an_array_or_an_error(
            pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 0..24),
        ) {
            let bytes = [b"((((]]]]", &pieces.concat()[..], b"."].concat();
            if let Ok(array) = Array::pickled(bytes) {
                let items = array.items.map(|item| item.map(|own| (own.label().is_ok(), own.numbers().is_ok())));
                prop_assert_eq!(items.count(), array.count);
            }
        }
    }

    #[test]
    fn nothing_is_run() {
        let error = Array::pickled(b"cos\nsystem\n(S'true'\ntR.".to_vec()).err().unwrap();
        assert!(format!("{error:#}").contains("it asks to run \"os.system\""));
    }
}
