//! Edits the tables of servers in `toolkeel.toml`, and keeps the file's comments and layout.
//!
//! A *revision* is one approved version of a server's catalog, which the file names by a digest,
//! and an *adapter* translates calls between two revisions. A *tool table*,
//! `[servers.NAME.tools.TOOL]`, holds the *policy* of one tool, such as its scopes and limits. A
//! *move* transfers that table to the tool's name in a new revision. The name may be unchanged if
//! only arguments or result fields differ.

#[cfg(test)]
mod tests;
mod toml_values;

use std::path::PathBuf;

use serde_json::Value;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, TableLike, TomlError};
use toolkeel_contract::{
    Adapter, CatalogFilter, Deprecation, DeprecationTarget, Digest, PolicyKey, TableMove,
    ToolPolicy,
};

use self::toml_values::{
    build_adapter_table, build_deprecation_table, build_implicit_table, set_value, to_toml_value,
};
use crate::{
    Error, Project, Transaction,
    config::deprecations::list_target_fields,
    text::{decode_text, display_path, read_bytes_if_present},
};

/// An editable copy of `toolkeel.toml`. Each edit applies to the table of the selected server.
pub struct ConfigEditor {
    path: PathBuf,
    /// The contents of the file when it was read, or `None` if it did not exist.
    original_bytes: Option<Vec<u8>>,
    original_text: String,
    document: DocumentMut,
    /// The name of the selected server.
    server: String,
}

impl ConfigEditor {
    /// Reads the `toolkeel.toml` of `project`, which may not exist yet, and selects `server`.
    pub fn new(project: &Project, server: &str) -> Result<Self, Error> {
        let path = project.config_path().to_owned();
        let file = display_path(&path);
        let original_bytes = read_bytes_if_present(&path)?;
        let original_text = decode_text(original_bytes.as_deref().unwrap_or_default(), &file)?;
        let document = original_text
            .parse()
            .map_err(|error: TomlError| Error::Config {
                file,
                message: error.message().to_owned(),
            })?;
        Ok(Self {
            path,
            original_bytes,
            original_text,
            document,
            server: server.to_owned(),
        })
    }

    /// Returns the TOML text that [`Self::add_adapter`] would add for `server`.
    pub fn format_adapter(server: &str, adapter: &Adapter) -> String {
        let mut editor = Self {
            path: PathBuf::new(),
            original_bytes: None,
            original_text: String::new(),
            document: DocumentMut::default(),
            server: server.to_owned(),
        };
        editor.add_adapter(adapter);
        editor.document.to_string()
    }

    /// Makes the following edits apply to the table of `server`.
    pub fn select_server(&mut self, server: &str) {
        server.clone_into(&mut self.server);
    }

    /// Appends `adapter` to the server's adapters.
    pub fn add_adapter(&mut self, adapter: &Adapter) {
        self.append_table("adapters", build_adapter_table(adapter));
    }

    /// Writes the tables of renamed tools under their new names, with translated policies.
    ///
    /// `filter` holds the policies that the file declares before the `moves`.
    pub fn move_tables(&mut self, filter: &CatalogFilter, moves: &[TableMove]) {
        // This computes each tool's policy after the moves. A table that moves onto another one is
        // merged with it, so that the restrictions of both apply.
        let new_filter = filter.with_moved_tables(moves);

        // All tables are copied before any is removed, because two tools may swap their names.
        let old_tables: Vec<_> = moves
            .iter()
            .map(|table_move| self.get_tool_tables()?.get(&table_move.old_name).cloned())
            .collect();
        for TableMove { old_name, .. } in moves {
            if is_vacated(old_name, moves) {
                self.remove_tool_table(old_name);
            }
        }

        for (
            TableMove {
                old_name, new_name, ..
            },
            old_table,
        ) in moves.iter().zip(old_tables)
        {
            // A table that is still under the new name is kept, and otherwise the old one is used.
            let existing_policy = if is_vacated(new_name, moves) {
                None
            } else {
                filter.tool_policies.get(new_name)
            };
            let written_policy = existing_policy.or(filter.tool_policies.get(old_name));
            self.write_tool_table(
                new_name,
                old_table,
                written_policy,
                &new_filter.tool_policies[new_name],
            );
        }
    }

    /// Removes the table of the tool `name`, if there is one.
    pub fn remove_tool_table(&mut self, name: &str) {
        if let Some(tables) = self.get_tool_tables() {
            tables.remove(name);
        }
    }

    /// Inserts `table` for the tool `name` unless it already has one. Then it sets each key of
    /// `policy` that differs from `written_policy`, which is what that table declares.
    fn write_tool_table(
        &mut self,
        name: &str,
        table: Option<Item>,
        written_policy: Option<&ToolPolicy>,
        policy: &ToolPolicy,
    ) {
        let Some(tables) = self.get_tool_tables() else {
            return;
        };
        if let Some(table) = table
            && !tables.contains_key(name)
        {
            tables.insert(name, table);
        }
        let Some(table) = tables.get_mut(name).and_then(Item::as_table_like_mut) else {
            return;
        };
        for key in PolicyKey::ALL {
            if let Some(value) = policy.value(key)
                && written_policy.and_then(|written| written.value(key)) != Some(value)
            {
                set_value(table, key.name(), to_toml_value(value));
            }
        }
    }

    /// Replaces the value of the server's `pin` key, which lists the digests that its catalog may
    /// have. It does nothing if there is no such key.
    pub fn set_pins(&mut self, pins: &[Digest]) {
        let value = match pins {
            [pin] => Value::from(*pin),
            _ => pins.iter().copied().collect(),
        };
        if let Some(server) = self.get_server_table()
            && server.contains_key("pin")
        {
            set_value(server, "pin", to_toml_value(&value));
        }
    }

    /// Adds `deprecation`, or updates the existing one for the same target.
    pub fn set_deprecation(&mut self, deprecation: &Deprecation) {
        let new_table = build_deprecation_table(deprecation);
        let target = &deprecation.target;

        if let Some(existing) = self.find_deprecation_table(target) {
            existing.retain(|key, _| new_table.contains_key(key));
            for (key, item) in &new_table {
                if let Some(value) = item.as_value() {
                    set_value(existing, key, value.clone());
                }
            }
        } else {
            // An inline table for the same target is replaced instead of updated.
            self.remove_tables("deprecations", |table| has_target(table, target));
            self.append_table("deprecations", new_table);
        }
    }

    /// Removes the adapters from a revision, its deprecation and its table. `digests` are all the
    /// digests by which the file may refer to that revision.
    pub fn remove_revision(&mut self, digests: &[Digest]) {
        for &digest in digests {
            let digest_text = digest.to_string();
            self.remove_tables("adapters", |adapter| {
                adapter.get("from").and_then(Item::as_str) == Some(&digest_text)
            });
            self.remove_tables("deprecations", |table| {
                has_target(table, &DeprecationTarget::Revision(digest))
            });
            if let Some(revisions) = self
                .get_server_item("revisions")
                .and_then(Item::as_table_like_mut)
            {
                revisions.remove(&digest_text);
            }
        }
    }

    /// Writes the edited file in its own transaction, for a command that changes no other file.
    pub fn write(self, project: &Project) -> Result<(), Error> {
        let mut transaction = Transaction::begin(&project.root)?;
        self.stage_write(&mut transaction)?;
        transaction.commit()
    }

    /// Adds the edited file to `transaction`, unless nothing has changed.
    pub fn stage_write(self, transaction: &mut Transaction) -> Result<(), Error> {
        let text = self.to_text();
        if text == self.original_text {
            return Ok(());
        }
        transaction.stage_edit(&self.path, self.original_bytes.as_deref(), &text)
    }

    /// Returns the edited text, with CRLF line endings if the file had any.
    fn to_text(&self) -> String {
        let text = self.document.to_string();
        if self.original_text.contains("\r\n") {
            return text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        text
    }

    /// Returns the table of the selected server, if the file has one.
    fn get_server_table(&mut self) -> Option<&mut dyn TableLike> {
        let servers = self.document.get_mut("servers")?.as_table_like_mut()?;
        servers.get_mut(&self.server)?.as_table_like_mut()
    }

    fn get_server_item(&mut self, key: &str) -> Option<&mut Item> {
        self.get_server_table()?.get_mut(key)
    }

    fn get_tool_tables(&mut self) -> Option<&mut dyn TableLike> {
        self.get_server_item("tools")?.as_table_like_mut()
    }

    /// Returns the `[[servers.NAME.deprecations]]` table for `target`. Inline tables are not
    /// searched.
    fn find_deprecation_table(&mut self, target: &DeprecationTarget) -> Option<&mut Table> {
        let tables = self
            .get_server_item("deprecations")?
            .as_array_of_tables_mut()?;
        tables.iter_mut().find(|table| has_target(&**table, target))
    }

    fn get_or_insert_server_table(&mut self) -> Option<&mut dyn TableLike> {
        let servers = self
            .document
            .entry("servers")
            .or_insert_with(build_implicit_table)
            .as_table_like_mut()?;
        if !servers.contains_key(&self.server) {
            servers.insert(&self.server, build_implicit_table());
        }
        self.get_server_table()
    }

    /// Appends `table` to the server's array under `list_key`, in the style that the array has.
    fn append_table(&mut self, list_key: &str, table: Table) {
        let Some(server) = self.get_or_insert_server_table() else {
            return;
        };
        match server.get_mut(list_key) {
            Some(Item::ArrayOfTables(tables)) => tables.push(table),
            Some(Item::Value(toml_edit::Value::Array(items))) => {
                items.push(table.into_inline_table());
            }
            Some(_) => {}
            None => {
                server.insert(list_key, ArrayOfTables::from_iter([table]).into());
            }
        }
    }

    /// Removes the tables that match `predicate` from the server's array under `list_key`.
    fn remove_tables(&mut self, list_key: &str, predicate: impl Fn(&dyn TableLike) -> bool) {
        match self.get_server_item(list_key) {
            Some(Item::ArrayOfTables(tables)) => tables.retain(|table| !predicate(table)),
            Some(Item::Value(toml_edit::Value::Array(items))) => {
                items.retain(|item| item.as_inline_table().is_none_or(|table| !predicate(table)));
            }
            _ => {}
        }
    }
}

/// Returns whether `moves` take the table of the tool `name` elsewhere and leave no copy in place.
fn is_vacated(name: &str, moves: &[TableMove]) -> bool {
    let mut outgoing_moves = moves
        .iter()
        .filter(|table_move| table_move.old_name == name)
        .peekable();
    outgoing_moves.peek().is_some() && outgoing_moves.all(|table_move| table_move.new_name != name)
}

/// Returns whether the deprecation `table` is for `target`.
fn has_target(table: &dyn TableLike, target: &DeprecationTarget) -> bool {
    list_target_fields(target)
        .iter()
        .all(|(key, expected)| table.get(key).and_then(Item::as_str) == expected.as_deref())
}
