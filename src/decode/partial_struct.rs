//! The macro that declares the decoded subset of an API type.

/// Declares structs that deserialize the listed fields of an API type, by their camelCase names,
/// and skip the rest. A missing field gets its default. A struct with the lifetime `'a` borrows
/// from the JSON.
macro_rules! partial_struct {
    () => {};
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident<$lifetime:lifetime> { $($fields:tt)* }
        $($remaining_structs:tt)*
    ) => {
        $(#[$attribute])*
        #[derive(Default, serde::Deserialize)]
        #[serde(rename_all = "camelCase", default, bound(deserialize = "'de: 'a"))]
        $visibility struct $name<$lifetime> { $($fields)* }

        partial_struct! { $($remaining_structs)* }
    };
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident { $($fields:tt)* }
        $($remaining_structs:tt)*
    ) => {
        $(#[$attribute])*
        #[derive(Default, serde::Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        $visibility struct $name { $($fields)* }

        partial_struct! { $($remaining_structs)* }
    };
}

pub(super) use partial_struct;
