"""The languages that a kernel can be written in. This code runs beside the submission, so none of it is trusted."""
