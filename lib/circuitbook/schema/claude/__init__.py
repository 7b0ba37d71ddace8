"""Schemas written by Claude, by the procedure of PEAP (Haklay et al., 2025)."""

from circuitbook.schema.claude.procedure import WrittenSchema, write_schema
from circuitbook.schema.claude.schema_plan import SchemaPlan, plan_schema

__all__ = ["SchemaPlan", "WrittenSchema", "plan_schema", "write_schema"]
