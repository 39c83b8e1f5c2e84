//! The library's share of the demo's wasm, from its function names and its call graph.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;
use wasmparser::{ElementItems, ExternalKind, KnownCustom, Name, Operator, Payload, TypeRef};

#[derive(Default)]
struct Function<'a> {
    name: &'a str,
    size: u64,
    callees: Vec<u32>,
}

#[derive(Default)]
struct Module<'a> {
    functions: Vec<Function<'a>>,
    /// The functions that are exported, or that an indirect call might reach.
    roots: Vec<u32>,
    /// Without custom sections, as it is served.
    size: u64,
}

pub fn report(site: &Path) -> Result<()> {
    let file = std::fs::read(site.join("page_bg.wasm"))?;
    let module = Module::parse(&file)?;
    let is_ours = |function: &Function| function.name.contains("wgpu_heap::");
    let own = module.functions.iter().filter(|function| is_ours(function));
    let code = module.reachable_size(|_| true);
    let rows = [
        ("the whole module, without names", module.size),
        ("its code", code),
        ("functions named after wgpu_heap", own.map(|function| function.size).sum()),
        ("those, with what only they call", code - module.reachable_size(|it| !is_ours(it))),
    ];
    for (what, size) in rows {
        let share = 100.0 * size as f64 / module.size as f64;
        println!("{what:<34}{:>11}{share:>7.1}%", ByteSize(size).to_string());
    }
    println!(
        "The last two rows count function bodies, uncompressed and without wasm-opt. They leave \
         out data, such as the shader's source, and library code that was inlined into the demo."
    );
    Ok(())
}

impl<'a> Module<'a> {
    fn parse(file: &'a [u8]) -> Result<Self> {
        let mut module = Self { size: file.len() as u64, ..Self::default() };
        for payload in wasmparser::Parser::new(0).parse_all(file) {
            module.add(payload?)?;
        }
        Ok(module)
    }

    fn add(&mut self, payload: Payload<'a>) -> Result<()> {
        match payload {
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    let is_function = matches!(import?.ty, TypeRef::Func(_));
                    self.functions.extend(is_function.then(Function::default));
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports {
                    let export = export?;
                    self.roots.extend((export.kind == ExternalKind::Func).then_some(export.index));
                }
            }
            Payload::ElementSection(elements) => {
                for element in elements {
                    if let ElementItems::Functions(indices) = element?.items {
                        self.roots.extend(indices.into_iter().collect::<Result<Vec<_>, _>>()?);
                    }
                }
            }
            Payload::CodeSectionEntry(body) => {
                let Range { start, end } = body.range();
                let mut function = Function { size: end - start, ..Default::default() };
                for operator in body.get_operators_reader()? {
                    if let Operator::Call { function_index } = operator? {
                        function.callees.push(function_index);
                    }
                }
                self.functions.push(function);
            }
            Payload::CustomSection(section) => {
                let Range { start, end } = section.range();
                self.size -= end - start;
                let KnownCustom::Name(subsections) = section.as_known() else { return Ok(()) };
                for subsection in subsections {
                    let Name::Function(names) = subsection? else { continue };
                    for naming in names {
                        let naming = naming?;
                        self.functions[naming.index as usize].name = naming.name;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The size of the functions that the roots reach through those that are `allowed`.
    fn reachable_size(&self, allowed: impl Fn(&Function) -> bool) -> u64 {
        let mut seen = vec![false; self.functions.len()];
        let (mut waiting, mut size) = (self.roots.clone(), 0);
        while let Some(index) = waiting.pop() {
            let function = &self.functions[index as usize];
            if !std::mem::replace(&mut seen[index as usize], true) && allowed(function) {
                size += function.size;
                waiting.extend(&function.callees);
            }
        }
        size
    }
}
