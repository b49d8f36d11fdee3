"""How much memory XML takes as a tree. That depends on its markup far more than on its size."""

from ferrybus.processing_steps.base import File

# Measured on libxml2, with the text that usually follows a tag. The sum is up to a third too high.
_FOR_A_TAG = 200
_FOR_AN_ATTRIBUTE = 230


def tree_size(file: File) -> int:
    return file.size + sum(
        chunk.count(b"<") * _FOR_A_TAG + chunk.count(b"=") * _FOR_AN_ATTRIBUTE for chunk in file.chunks()
    )
