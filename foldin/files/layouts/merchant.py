"""Google Merchant Center's product feed, as a table or as XML."""

from foldin.files.layouts.layout import Layout

FEED = Layout(
    "a Google Merchant feed",
    "items",
    needs=("id", "title", "availability", "link|imagelink|googleproductcategory|itemgroupid"),
    flags={
        "title": "text attributes strings",
        "description|producthighlight": "text",
        "brand|producttype|googleproductcategory|size|condition|gender|agegroup": "features strings",
        "colou?r|material|pattern|customlabel[0-4]": "features strings",
        "price": "features",
        "gtin|mpn|shipping.*|tax.*|salepriceeffectivedate": "attributes strings",
        "additionalimagelink": "attributes lists",
        "costofgoodssold": "ignore",
        "sale.*|unitpricing.*|identifierexists|availability.*|.*link": "attributes",
    },
)
