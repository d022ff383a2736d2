"""The JSON Schema of recipes, for editors. It is made from the models, and adds the short forms that they accept."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from tokenmill.recipe.model import Recipe


def recipe_schema() -> dict[str, Any]:
    schema = Recipe.model_json_schema(schema_generator=_WithShortForms)
    schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["extends"]}]
    return {"$schema": _WithShortForms.schema_dialect, **schema}


class _WithShortForms(GenerateJsonSchema):
    def function_before_schema(self, schema: Any) -> dict[str, Any]:
        """Such a function turns a short form into the full one: one item for a list, or a word for some keys."""
        full = self.generate_inner(schema["schema"])
        if schema["schema"]["type"] == "model-fields":  # this kind only fills in keys
            return full
        if full.get("type") == "array":
            return {"anyOf": [full, {"type": "object"} if "prefixItems" in full["items"] else full["items"]]}
        return {"anyOf": [full, {"type": "string"}]}

    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        """`kind` may be left out, so more than one member can fit."""
        return {"anyOf": [self.generate_inner(choice) for choice in schema["choices"].values()]}
