//! The releases of the model's upstream. They differ in the names that guards refer to. A guard is
//! a scope, binding, redaction, exclusion or idempotency key in `toolkeel.toml`.

use serde_json::{Value, json};

/// A part of the catalog that a release can change. Each has two variants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aspect {
    /// The name of the tool that reads a tenant's record.
    ReadTool,
    /// The name of the argument that is bound to the caller's tenant.
    BoundArgument,
    /// The name of the result field that is redacted.
    RedactedField,
    /// The name of the tool that places an order.
    WriteTool,
    /// The name of the argument that is an order's idempotency key.
    KeyArgument,
    /// The name of the tool that requires a scope.
    ScopedTool,
    /// The name of the tool that the configuration excludes.
    ExcludedTool,
    /// The default of an order's argument `quantity`.
    DefaultQuantity,
}

impl Aspect {
    /// Every aspect.
    pub const ALL: [Self; 8] = [
        Self::ReadTool,
        Self::BoundArgument,
        Self::RedactedField,
        Self::WriteTool,
        Self::KeyArgument,
        Self::ScopedTool,
        Self::ExcludedTool,
        Self::DefaultQuantity,
    ];

    /// Returns both variants: two names, or for the default quantity two numbers.
    pub fn list_names(self) -> [&'static str; 2] {
        match self {
            Self::ReadTool => ["get_customer", "fetch_customer"],
            Self::BoundArgument => ["org_id", "orgId"],
            Self::RedactedField => ["card_number", "cardNumber"],
            Self::WriteTool => ["place_order", "create_order"],
            Self::KeyArgument => ["order_reference", "orderReference"],
            Self::ScopedTool => ["refund_payment", "refundPayment"],
            Self::ExcludedTool => ["run_code", "run_code_unsafe"],
            Self::DefaultQuantity => ["1", "2"],
        }
    }
}

/// A release of the upstream. It has one bit for each [`Aspect`], which selects the variant.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Release(u8);

fn build_object_schema(required_strings: &[&str]) -> Value {
    let properties = Value::from_iter(
        required_strings
            .iter()
            .map(|name| (*name, json!({"type": "string"}))),
    );
    json!({"type": "object", "properties": properties, "required": required_strings})
}

impl Release {
    /// Returns the release that has the other variant of `aspect`.
    pub fn with_changed(self, aspect: Aspect) -> Self {
        Self(self.0 ^ (1 << aspect as u8))
    }

    /// Returns this release's variant of `aspect`.
    pub fn get_name(self, aspect: Aspect) -> &'static str {
        aspect.list_names()[usize::from((self.0 >> aspect as u8) & 1)]
    }

    /// Returns the version that the upstream reports for this release.
    pub fn get_version(self) -> String {
        format!("1.0.{}", self.0)
    }

    /// Returns the release's tools. Each takes the argument `caller`, in which the test passes the
    /// caller's true identity, so that the upstream can log it.
    pub fn list_tools(self) -> Value {
        let tenant = self.get_name(Aspect::BoundArgument);
        let record_schema =
            build_object_schema(&["owner", "debug", self.get_name(Aspect::RedactedField)]);
        let mut order_schema =
            build_object_schema(&["caller", tenant, self.get_name(Aspect::KeyArgument)]);
        let default_quantity: u8 = self.get_name(Aspect::DefaultQuantity).parse().unwrap();
        order_schema["properties"]["quantity"] =
            json!({"type": "integer", "default": default_quantity});
        json!([
            {
                "name": self.get_name(Aspect::ReadTool),
                "description": "Returns the billing record of a customer.",
                "inputSchema": build_object_schema(&["caller", tenant]),
                "outputSchema": record_schema,
                "annotations": {"readOnlyHint": true},
            },
            {
                "name": self.get_name(Aspect::WriteTool),
                "description": "Orders goods and charges the account for them.",
                "inputSchema": order_schema,
                "outputSchema": record_schema,
            },
            {
                "name": self.get_name(Aspect::ScopedTool),
                "description": "Sends the last payment back.",
                "inputSchema": build_object_schema(&["caller"]),
            },
            {
                "name": self.get_name(Aspect::ExcludedTool),
                "description": "Evaluates a script on the host.",
                "inputSchema": build_object_schema(&["caller"]),
            },
        ])
    }

    /// Builds the `tools` table of `toolkeel.toml`, with the guards in this release's names.
    pub fn build_tool_policies(self) -> toml::Value {
        let bind = json!({self.get_name(Aspect::BoundArgument): "tenant"});
        let redact = json!([format!("/{}", self.get_name(Aspect::RedactedField))]);
        let key_arguments = json!([self.get_name(Aspect::KeyArgument)]);
        let policies = json!({
            self.get_name(Aspect::ReadTool): {"effects": "read", "bind": bind, "redact": redact},
            self.get_name(Aspect::WriteTool): {
                "bind": bind,
                "redact": redact,
                "idempotency_arguments": key_arguments,
            },
            self.get_name(Aspect::ScopedTool): {"scopes": ["refunds"]},
        });
        toml::Value::try_from(policies).unwrap()
    }
}
