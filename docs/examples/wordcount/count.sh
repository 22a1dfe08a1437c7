# Prints the three commonest words of a text.
tr -cs '[:alpha:]' '[\n*]' <"$1" | tr '[:upper:]' '[:lower:]' | grep -vxFf ignored.txt | sort | uniq -c | sort -k1,1nr -k2 | head -n 3
