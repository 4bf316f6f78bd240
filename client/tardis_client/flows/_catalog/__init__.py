"""An app's flows and revisions, kept in the router as the state of one key.

`reader` reads it, `writer` changes it, `drawn` has the rules for flows that are deployed and not in code, and `parts`
describes what workers have.
"""
