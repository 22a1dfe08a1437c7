// Framework takes offers. It accepts those of machines in the zone that has its data, and declines the rest.
package main

import (
	"context"
	"flag"
	"log"

	"borgcell/schedulers/outside"
	"borgcell/schedulers/protocol"
)

var (
	name = flag.String("name", "", "the name that jobs know it by, if it runs with an admin's credentials")
	zone = flag.String("zone", "", "the only zone to accept (default any)")
)

func main() {
	flag.Parse()
	client, err := outside.Connect(*name)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(client.TakeOffers(context.Background(), decide))
}

func decide(offers []*protocol.Offer) (claims []*protocol.Claim) {
	for _, offer := range offers {
		if *zone != "" && offer.Attrs["zone"] != *zone {
			log.Printf("declining %s on %s", offer.Resources.Amount(), offer.Machine)
			continue
		}
		log.Printf("accepting %s on %s", offer.Resources.Amount(), offer.Machine)
		claims = append(claims, offer.Claims...)
	}
	return claims
}
