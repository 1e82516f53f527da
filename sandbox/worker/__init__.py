"""The trusted supervisor: takes a submission through builder, judge and runner. Executes none of them itself."""
