"""CustomResourceDefinitions, generated from the models."""

from heddle.api.kinds import Column, Kind
from heddle.api.schema import Model
from heddle.model import names
from heddle.model.wire import Json

_READY = '.status.conditions[?(@.type=="Ready")]'
_COMMON_COLUMNS = (
    Column("Ready", "string", f"{_READY}.status"),
    Column("Reason", "string", f"{_READY}.reason"),
    Column("Age", "date", ".metadata.creationTimestamp"),
    Column("Message", "string", f"{_READY}.message", wide=True),
)


def definition(kind: Kind) -> Json:
    spec, status = structural(kind.spec), structural(kind.status)
    # kstatus, and so Flux, takes an object without observedGeneration for healthy before Heddle has seen it.
    status["default"] = {"observedGeneration": -1}
    schema = {
        "type": "object",
        "description": spec["description"],
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": spec,
            "status": status,
        },
    }
    if kind.rules:
        schema["x-kubernetes-validations"] = [{"rule": rule.cel, "message": rule.message} for rule in kind.rules]
    columns = [
        {"name": column.name, "type": column.type, "jsonPath": column.path, "priority": int(column.wide)}
        for column in kind.columns + _COMMON_COLUMNS
    ]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Cluster",
            "names": {
                "kind": kind.name,
                "plural": kind.plural,
                "singular": kind.name.lower(),
                "shortNames": [kind.short],
                "categories": ["heddle"],
            },
            "versions": [
                {
                    "name": names.API_VERSION.partition("/")[2],
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def structural(model: type[Model]) -> Json:
    """A model's JSON Schema in the subset that Kubernetes takes: no references, no nulls, no unions."""
    root = model.model_json_schema()
    definitions = root.pop("$defs", {})

    def convert(given: Json) -> Json:
        schema = dict(given)
        if "anyOf" in schema:
            (choice,) = (choice for choice in schema.pop("anyOf") if choice != {"type": "null"})
            return convert(choice | schema)
        if "$ref" in schema:
            return convert(definitions[schema.pop("$ref").rpartition("/")[2]] | schema)
        schema.pop("title", None)
        schema.pop("propertyNames", None)
        if schema.get("default", 0) in (None, "", [], {}):
            del schema["default"]
        if "description" in schema:
            schema["description"] = " ".join(schema["description"].split())
        if "exclusiveMaximum" in schema:
            schema["maximum"] = schema.pop("exclusiveMaximum") - 1
        if "enum" in schema:
            schema["maxLength"] = max(map(len, schema["enum"]))
        if "patternProperties" in schema:
            (schema["additionalProperties"],) = schema.pop("patternProperties").values()
        if isinstance(schema.get("additionalProperties"), bool):
            del schema["additionalProperties"]
        for key in schema.keys() & {"items", "additionalProperties"}:
            schema[key] = convert(schema[key])
        if "properties" in schema:
            schema["properties"] = {name: convert(part) for name, part in schema["properties"].items()}
        return schema

    return convert(root)
